"""An answer that must fit a type."""

import re
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from sayso.core.errors import ConfigError
from sayso.core.json import JsonObject

CORRECTIONS = 2
"""How often a model is asked to correct its answer before the run fails."""


class Shape:
    """A Pydantic model, or any other type that Pydantic knows."""

    def __init__(self, output: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(output)
            self.schema: JsonObject = self._adapter.json_schema()
        except PydanticUserError:
            raise ConfigError(f"`output` takes a Pydantic model or a dataclass, not {output!r}.") from None

    def parse(self, text: str) -> Any:
        """The answer as an instance. Raises ValueError, with what is wrong in words for the model."""
        fenced = re.fullmatch(r"```(?:json)?(.*)```", text.strip(), re.DOTALL)
        try:
            return self._adapter.validate_json(fenced[1] if fenced else text)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, each['loc'])) or 'answer'}: {each['msg']}" for each in error.errors()[:10])
            raise ValueError("; ".join(faults)) from None
        except Exception as error:  # from a validator of the user's, on a value that the model chose
            raise ValueError(f"it could not be checked ({type(error).__name__})") from error


shape_of = lru_cache(maxsize=128)(Shape)
