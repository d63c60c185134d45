"""Parsing a model's answer as the agent's `output` type."""

import re
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from sayso.core.errors import ConfigError
from sayso.core.json import JsonObject, loads
from sayso.models.thoughts import ANY_TAG, split_thoughts

CORRECTIONS = 2
"""How often a model is asked to correct its answer before the run fails."""

_FENCE = r"(?ms)^[ \t]*```[ \t]*+(\w*)[ \t]*\r?$(.*?)(?:^[ \t]*```|\Z)"


class OutputType:
    """A Pydantic model, or any other type that Pydantic knows."""

    def __init__(self, output: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(output)
            self.schema: JsonObject = self._adapter.json_schema()
        except PydanticUserError:
            raise ConfigError(f"`output` takes a Pydantic model or a dataclass, not {output!r}.") from None

    def parse(self, text: str) -> Any:
        """Returns the answer as an instance. Raises ValueError with a message that the model can act on."""
        found = _json_in(text)
        try:
            return self._adapter.validate_json(found)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, each['loc'])) or 'answer'}: {each['msg']}" for each in error.errors()[:10])
            raise ValueError("; ".join(faults)) from None
        except Exception as error:  # from a validator of the user's, on a value that the model chose
            raise ValueError(f"it could not be checked ({type(error).__name__})") from error


output_type = lru_cache(maxsize=128)(OutputType)


def _json_in(text: str) -> str:
    """Returns the JSON in an answer: the whole text, the text after the thoughts, or the only code fence.

    Raises ValueError if there are several fences.
    """
    if ("```" not in text and not re.search(ANY_TAG, text)) or is_json(text):
        return text
    text = split_thoughts(text)[1].strip()
    if is_json(text):
        return text
    blocks = {body.strip() for language, body in re.findall(_FENCE, text) if language.lower() in ("json", "")}
    if not (blocks and all(map(is_json, blocks))) and (inline := re.search(r"(?is)```(?:json)?(.*)```", text)):
        blocks = {inline[1]} if is_json(inline[1]) else blocks
    if len(blocks) > 1:
        raise ValueError("it has several blocks of JSON")
    return blocks.pop() if blocks else text


def is_json(text: str) -> bool:
    try:
        loads(text)
    except ValueError:
        return False
    return True
