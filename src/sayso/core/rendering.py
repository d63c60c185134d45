"""How a call and its result are shown to a model."""

import re

from sayso.core.calls import CallState
from sayso.core.json import as_text, dumps
from sayso.core.messages import ToolCall, ToolMessage
from sayso.core.status import CallStatus

PAGING_TOOL = "sayso_read_result"
SOURCES_SHOWN = 50
MAY_HAVE_ACTED_ADVICE = "It may have taken effect all the same, so do not simply repeat it."

_NO_RESULT_YET = {
    CallStatus.QUEUED: "This call has not run yet. Do not ask for it again.",
    CallStatus.PENDING: "This call is waiting for someone. Do not ask for it again.",
    CallStatus.RUNNING: "This call is still running. Do not ask for it again.",
}


def legal_name(name: str) -> str:
    """Return a tool name that every provider accepts in a history. A model may call a name that no tool could have."""
    if name.isascii() and name.isidentifier():
        return name[:64]
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name) or "unnamed"
    return (name if re.match("[A-Za-z_]", name) else f"_{name}")[:64]


def as_tool_call(call: CallState) -> ToolCall:
    """Return the call's request, in a form that every provider accepts in a history."""
    requested = call.requested
    usable = requested.raw.strip() and isinstance(call.sent, dict)
    return ToolCall(requested.wire_id, legal_name(requested.name), requested.raw if usable else "{}")


def as_tool_message(call: CallState, name: str) -> ToolMessage:
    """Return the one result that the model gets for the call."""
    text, ended = _NO_RESULT_YET.get(call.status) or as_text(call.content), call.ended
    if ended and ended.preview is not None:
        text = preview(text, ended.preview, call.id)
    if call.uncertain and MAY_HAVE_ACTED_ADVICE not in text:
        text += f"\n[{MAY_HAVE_ACTED_ADVICE}]"
    if ended and ended.late:
        text = f"[{ended.late}]\n{text}"
    if call.edited_by:
        text = f"[The approver changed the arguments to {dumps(call.arguments)}]\n{text}"
    failed, images = call.status is not CallStatus.OK, ended.images if ended else ()
    return ToolMessage(call.requested.wire_id, name, text + _list_of_sources(call), failed, images)


def full_text(call: CallState) -> str:
    """Return the whole result with its sources, as a model pages through it."""
    return as_text(call.content) + _list_of_sources(call)


def preview(text: str, shown: int, call_id: str) -> str:
    """Return the start of a long result, with a note on how to get the rest."""
    return (
        f"{text[:shown]}\n\n[Preview: the first {shown} of {len(text)} characters. "
        f'Call {PAGING_TOOL} with call_id "{call_id}" and offset {shown} for more.]'
    )


def left_out(call_id: str) -> str:
    """Return the note that replaces an old result which is no longer sent."""
    return f'[This result is left out here. To read it, call {PAGING_TOOL} with call_id "{call_id}" and offset 0.]'


def _list_of_sources(call: CallState) -> str:
    if not call.ended or not (sources := call.ended.sources):
        return ""
    text = "\n\nSources:\n" + "\n".join(source[:2000] for source in sources[:SOURCES_SHOWN])
    return f"{text}\nand {len(sources) - SOURCES_SHOWN} more" if len(sources) > SOURCES_SHOWN else text
