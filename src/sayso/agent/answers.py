"""Whether a reply is an answer at all, and whether it fits a type."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from sayso.core.errors import ConfigError
from sayso.core.json import Json, JsonObject, loads
from sayso.core.messages import Reply, ToolSpec
from sayso.models.thoughts import split_thoughts

CORRECTIONS = 2
"""How often a model is asked to correct its answer before the run fails."""
RETRIES = 2
"""How often in a row a model is asked again after a reply that is no answer, before the run fails."""

_FENCE = r"(?ms)^[ \t]*```[ \t]*+(\w*)[ \t]*\r?$(.*?)(?:^[ \t]*```|\Z)"
_CALL_MARKUP = (
    r"<(?:\w{1,20}:)?(?:tool_calls?|function_calls?|tool_use|tool_code|toolcall)>|<function(?:=| name=)|<invoke name="
    r"|\[TOOL_CALLS\]|<\|(?:python_tag|tool_call\w{0,20})\|?>|<\uff5c(?:tool\u2581call|DSML)|\bto=functions\."
)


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
        found = _json_in(text)
        try:
            return self._adapter.validate_json(found)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, each['loc'])) or 'answer'}: {each['msg']}" for each in error.errors()[:10])
            raise ValueError("; ".join(faults)) from None
        except Exception as error:  # from a validator of the user's, on a value that the model chose
            raise ValueError(f"it could not be checked ({type(error).__name__})") from error


shape_of = lru_cache(maxsize=128)(Shape)


def _json_in(text: str) -> str:
    """The JSON of an answer: all of it, what follows its thoughts, or its one code fence. Raises ValueError."""
    if ("```" not in text and "think>" not in text) or _is_json(text):
        return text
    text = split_thoughts(text)[1].strip()
    if _is_json(text):
        return text
    blocks = {body.strip() for language, body in re.findall(_FENCE, text) if language.lower() in ("json", "")}
    if not (blocks and all(map(_is_json, blocks))) and (inline := re.search(r"(?is)```(?:json)?(.*)```", text)):
        blocks = {inline[1]} if _is_json(inline[1]) else blocks
    if len(blocks) > 1:
        raise ValueError("it has several blocks of JSON")
    return blocks.pop() if blocks else text


def _is_json(text: str) -> bool:
    try:
        loads(text)
    except ValueError:
        return False
    return True


def fault_in(reply: Reply, tools: Sequence[ToolSpec], *, typed: bool) -> str | None:
    """Why a reply can be neither run nor taken as the answer, if asking again may help."""
    if reply.malformed:
        return reply.cut_off or "its tool call was malformed"
    if reply.calls or reply.cut_off:
        return None
    text = reply.text.strip()
    if not text:
        return "it was empty"
    if tools and not (typed and _is_json(text)) and _has_written_call(text, [spec.name for spec in tools], typed):
        return "it has a tool call written as text, which is never run"
    return None


def _has_written_call(text: str, names: Sequence[str], typed: bool) -> bool:
    """Whether the text holds a call in a model's own markup. Markup quoted as code in an answer is no call."""
    if whole := re.fullmatch(r"(?s)```(\w*)\n((?:(?!```).)*)```", text):
        if whole[1] in ("tool_code", "tool_call"):
            return True
        text = whole[2].strip()
    if not typed and text.startswith(("{", "[")) and _is_json(text) and _is_call(loads(text), names):
        return True
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "code", text)
    for found in re.finditer(_CALL_MARKUP, prose):
        after = prose[found.start() : found.end() + 200]
        if found.start() == 0 or re.search(r'"name"|\bname=|<function=', after) or any(each in after for each in names):
            return True
    return False


def _is_call(value: Json, names: Sequence[str]) -> bool:
    call = value[0] if isinstance(value, list) and value else value
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call["function"]
    return isinstance(call, dict) and call.get("name") in names and bool(call.keys() & {"arguments", "parameters"})
