"""What a tool's operator configures, and how a secret is referred to."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

Credential: TypeAlias = str | Mapping[str, str]
"""Text as it is, `{"secret": NAME}` or `{"env": NAME}`. A reference may add `"prefix"`, such as `"Bearer "`."""

Reveal: TypeAlias = Callable[[Credential], str]
"""Returns a credential's value and has it masked from then on. Raises ConfigError if it is not set."""


class Settings(BaseModel):
    """A tool's configuration. A parameter annotated with a subclass is injected and never shown to the model.

    A field is text, a `SecretStr`, a number, a `bool`, a `Literal` or enum, or a list of those choices.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True)

    @classmethod
    def stored_name(cls) -> str:
        """Returns the name that the values are stored under. It leaves out the module, so that the class can move."""
        return cls.__qualname__.rpartition("<locals>.")[2]


def setting(
    default: Any = ...,
    *,
    label: str | None = None,
    description: str | None = None,
    long: bool = False,
    show_to_model: bool = False,
    **bounds: Any,
) -> Any:
    """Returns a field for a `Settings` class. `long` asks for a text area; `bounds` are Pydantic's, such as `ge=0`.

    With `show_to_model`, the value is added to the tool's description. A secret never is.
    """
    extra: dict[str, Any] = {"long": long, "show_to_model": show_to_model}
    return Field(default, title=label, description=description, json_schema_extra=extra, **bounds)
