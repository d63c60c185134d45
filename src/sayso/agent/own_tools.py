"""Sayso's own tools. A model is offered them only when it needs them, and they go through the pipeline like any."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sayso.agent.search import index_of
from sayso.core.calls import PAGING_TOOL, CallState
from sayso.core.errors import ToolError
from sayso.core.json import JsonObject, as_text
from sayso.core.messages import ToolSpec
from sayso.core.status import CallStatus
from sayso.core.values import Result, run_id_of
from sayso.runtime.scope import Scope, current_scope
from sayso.runtime.toolbox import OWN, Shelf
from sayso.store import conversations
from sayso.tools import operations_of, tool

FOUND_AT_ONCE = 5


@tool(severity="read-only", name=PAGING_TOOL)
async def _read_result(call_id: str, offset: int) -> Result:
    """Read more of a result that was too long to show whole.

    Args:
        call_id: The id that the preview gave.
        offset: The character to go on from.
    """
    scope = current_scope.get()
    call = await _find(scope, call_id)
    text, end = as_text(call.content), offset + scope.limits.result_characters
    if not 0 <= offset < len(text):
        raise ToolError(f"The offset must be from 0 to {len(text) - 1}.")
    more = f"Go on with offset {end}." if end < len(text) else "That is the end."
    page = f"{text[offset:end]}\n\n[Characters {offset} to {min(end, len(text))} of {len(text)}. {more}]"
    return Result(page, untrusted=bool(call.ended and call.ended.untrusted))


async def _find(scope: Scope, call_id: str) -> CallState:
    """A call of this run, or of another in its conversation."""
    state, store, run_id = scope.state, scope.journal.store, run_id_of(call_id)
    if run_id != state.id and state.conversation_id and not state.start.root:
        is_ours = partial(conversations.has_run, conversation_id=state.conversation_id, run_id=run_id)
        if run_id.isprintable() and await store.db.aread(is_ours):
            state = (await store.open(run_id)).state
    if call_id not in state.calls or state.start.caller.user != scope.state.start.caller.user:
        raise ToolError("This conversation has no call with that id.")
    return state.calls[call_id]


@tool(severity="read-only", name="sayso_search_tools")
async def _search_tools(query: str) -> list[JsonObject]:
    """Search for more tools. Those that are found can be called from then on.

    Args:
        query: What you need to do, in a few words.
    """
    scope = current_scope.get()
    found = index_of((await scope.visible(await scope.toolbox())).specs).search(query, FOUND_AT_ONCE)
    return [{"name": spec.name, "description": spec.description[:200]} for spec in found]


PAGING, SEARCH = (replace(operations_of(each)[0], source=OWN) for each in (_read_result, _search_tools))


def offered(scope: Scope, shelf: Shelf, searching: bool) -> Sequence[ToolSpec]:
    """The tools that go into a request. With search, those that fit the prompt and those found or used since."""
    specs, runs = shelf.specs, (*scope.earlier, scope.state)
    if searching and len(specs) > FOUND_AT_ONCE:
        names = [spec.name for spec in index_of(specs).search(scope.state.prompt or "", FOUND_AT_ONCE)]
        for call in (call for run in runs for call in run.calls.values() if call.status is CallStatus.OK):
            found = call.content if call.tool == SEARCH.full_name and isinstance(call.content, list) else ()
            names += [call.requested.name, *(str(each.get("name")) for each in found if isinstance(each, dict))]
        by_name = {spec.name: spec for spec in specs}
        specs = (SEARCH.spec, *(by_name[name] for name in dict.fromkeys(names) if name in by_name))
    return (*specs, PAGING.spec) if any(run.paged for run in runs) else specs
