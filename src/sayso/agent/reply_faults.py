"""Recognises a reply that is neither an answer nor a call."""

import re
from collections.abc import Sequence

from sayso.agent.answers import is_json
from sayso.core.json import Json, loads
from sayso.core.messages import Reply, ToolSpec

RETRIES = 2
"""How often in a row a model is asked again after an unusable reply, before the run fails."""

_CALL_MARKUP = (
    r"<(?:\w{1,20}:)?(?:tool_calls?|function_calls?|tool_use|tool_code|toolcall)>|<function(?:=| name=)|<invoke name="
    r"|\[TOOL_CALLS\]|<\|(?:python_tag|tool_call\w{0,20})\|?>|<\uff5c(?:tool\u2581call|DSML)|\bto=functions\."
)
_PROSE_AFTER_TAG = r"(?:(?:\.\.\.|\u2026)?</[\w:]+>)?(?:[.,;:)]\s|\.$| [a-z]+[ ,]+[A-Za-z<]| [a-z]+\.(?:\s|$))"
"""Matches the text after a tag that an answer merely mentions. In a real call, a name or JSON follows the tag."""
_PYTHONIC_CALL = r"(?s)\[([\w-]+)\(.*\)\]"


def fault_in(reply: Reply, tools: Sequence[ToolSpec], *, typed: bool) -> str | None:
    """Returns why a reply is neither a call nor an answer, if asking again may help. None for any other reply."""
    if reply.malformed:
        return reply.cut_off or "its tool call was malformed"
    if reply.calls or reply.cut_off:
        return None
    text = reply.text.strip()
    if not text:
        return "it was empty"
    if tools and not (typed and is_json(text)) and _has_written_call(text, [spec.name for spec in tools], typed):
        return "it has a tool call written as text, which is never run"
    return None


def _has_written_call(text: str, names: Sequence[str], typed: bool) -> bool:
    """Whether the text holds a call in a model's own markup. Markup quoted as code in an answer is no call."""
    if whole := re.fullmatch(r"(?s)```(\w*)\n((?:(?!```).)*)```", text):
        if whole[1] in ("tool_code", "tool_call"):
            return True
        text = whole[2].strip()
    bare = text.removesuffix("</tool_call>")  # a server's parser may have taken the opening tag
    if not typed and bare.startswith(("{", "[")) and is_json(bare) and _is_call(loads(bare), names):
        return True
    if (pythonic := re.fullmatch(_PYTHONIC_CALL, text)) and pythonic[1] in names:
        return True
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "code", text)
    for found in re.finditer(_CALL_MARKUP, prose):
        if re.match(_PROSE_AFTER_TAG, prose[found.end() : found.end() + 200]):
            continue
        after = prose[found.start() : found.end() + 200]
        if found.start() == 0 or re.search(r'"name"|\bname=|<function=', after) or any(each in after for each in names):
            return True
    return False


def _is_call(value: Json, names: Sequence[str]) -> bool:
    call = value[0] if isinstance(value, list) and value else value
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call["function"]
    if not isinstance(call, dict) or "description" in call:  # that is a tool's definition
        return False
    return call.get("name") in names and bool(call.keys() & {"arguments", "parameters"})
