"""Sayso's own tools, for paging and search. They are offered only when needed, and pass the pipeline like any tool."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from sayso.agent.search import index_of
from sayso.core.calls import CallState
from sayso.core.errors import ToolError
from sayso.core.json import JsonObject
from sayso.core.messages import Request, ToolSpec
from sayso.core.operation import Operation
from sayso.core.rendering import PAGING_TOOL, full_text
from sayso.core.status import CallStatus
from sayso.core.values import Result, run_id_of
from sayso.runtime.pipeline.run_context import RunContext, current_context
from sayso.runtime.toolbox import OWN, VisibleTools
from sayso.store import Transaction
from sayso.store.repositories import conversations, history
from sayso.tools import operations_of, tool

FOUND_AT_ONCE = 5
TOOLS_REMEMBERED = 30
"""How many of the tools that earlier runs found or called are offered again. More might not fit the context."""


async def _read_result(call_id: str, offset: int) -> Result:
    """Read a result that was too long to show whole, or was left out.

    Args:
        call_id: The id that the preview gave.
        offset: The character to go on from.
    """
    context = current_context.get()
    call = await _find(context, call_id)
    text = full_text(call)
    if not 0 <= offset < max(len(text), 1):
        raise ToolError(f"The offset must be from 0 to {max(len(text) - 1, 0)}.")
    page = text[offset : offset + context.limits.result_characters]
    if context.page_size:
        page = page.encode()[: context.page_size].decode(errors="ignore")
    end = offset + len(page)
    more = f"Go on with offset {end}." if end < len(text) else "That is the end."
    return Result(
        f"{page}\n\n[Characters {offset} to {end} of {len(text)}. {more}]",
        images=call.ended.images if call.ended and offset == 0 else (),
        untrusted=bool(call.ended and call.ended.untrusted),
    )


async def _find(context: RunContext, call_id: str) -> CallState:
    """Returns a call of this run, or of another run in the same conversation."""
    state, store, run_id = context.state, context.journal.store, run_id_of(call_id)
    if run_id != state.id and state.conversation_id and not state.start.root:
        is_ours = partial(conversations.has_run, conversation_id=state.conversation_id, run_id=run_id)
        if run_id.isprintable() and await store.aread(is_ours):
            state = await store.load(run_id)
    same_user = state.start.caller.user == context.state.start.caller.user
    if call_id not in state.calls or state.conversation_id != context.state.conversation_id or not same_user:
        raise ToolError("This conversation has no call with that id.")
    return state.calls[call_id]


async def _search_tools(query: str) -> list[JsonObject]:
    """Search for more tools. Those that are found can be called from then on.

    Args:
        query: What you need to do, in a few words.
    """
    context = current_context.get()
    found = index_of((await context.visible(await context.toolbox())).specs).search(query, FOUND_AT_ONCE)
    return [{"name": spec.name, "description": spec.description[:200]} for spec in found]


@cache
def paging_tool() -> Operation:
    """Returns the tool that reads a long result page by page."""
    return _declare(_read_result, PAGING_TOOL)


@cache
def search_tool() -> Operation:
    """Returns the tool that searches for more tools."""
    return _declare(_search_tools, "sayso_search_tools")


def _declare(function: Callable[..., object], name: str) -> Operation:
    """Declares a tool on its first use. Doing so at import would slow the commands that make no agent."""
    [operation] = operations_of(tool(severity="read-only", name=name)(function))
    return replace(operation, source=OWN)


def latest_used(tx: Transaction, conversation_id: str, turns: tuple[int, int]) -> list[str]:
    """Returns the tools that earlier runs found or called most recently, sorted so that their order is stable."""
    names: set[str] = set()
    for name in history.tools_used(tx, conversation_id, turns, search_tool().full_name):
        names.add(name)
        if len(names) == TOOLS_REMEMBERED:
            break
    return sorted(names)


def offered(
    context: RunContext, visible_tools: VisibleTools, searching: bool, used_earlier: Sequence[str]
) -> Sequence[ToolSpec]:
    """Returns the tools for a request. With search, these are the ones that fit the prompt or were found or used."""
    specs = visible_tools.specs
    if not searching or len(specs) <= FOUND_AT_ONCE:
        return specs
    return (search_tool().spec, *{spec.name: spec for spec in _wanted(context, visible_tools, used_earlier)}.values())


def within_limit(request: Request, limit: int, context: RunContext, visible_tools: VisibleTools) -> Request:
    """Returns the request with at most `limit` tools.

    The tools that were needed least recently are left out, and the model can search for them. If an agent without
    search has too many tools of its own, the request is unchanged and the provider reports the error.
    """
    tools, forced = request.tools, request.tool_choice
    if search_tool().spec not in tools:
        if len(tools) - (paging_tool().spec in tools) > limit:
            return request
        tools = (*tools, search_tool().spec)
    order = [
        *_wanted(context, visible_tools, ()),
        *([forced] if isinstance(forced, ToolSpec) else []),
        paging_tool().spec,
        search_tool().spec,
    ]
    last_wanted = {spec.name: at for at, spec in enumerate(order)}
    kept = {spec.name for spec in sorted(tools, key=lambda spec: -last_wanted.get(spec.name, -1))[:limit]}
    return replace(request, tools=[spec for spec in tools if spec.name in kept])


def _wanted(context: RunContext, visible_tools: VisibleTools, used_earlier: Sequence[str]) -> list[ToolSpec]:
    """Returns the tools that earlier runs used, then those that fit the prompt, then those this run found or used."""
    fitting = index_of(visible_tools.specs).search(context.state.prompt or "", FOUND_AT_ONCE)
    names = [*used_earlier, *(spec.name for spec in fitting)]
    for call in (call for call in context.state.calls.values() if call.status is CallStatus.OK):
        found = call.content if call.tool == search_tool().full_name and isinstance(call.content, list) else ()
        names += [call.tool, *(str(each.get("name")) for each in found if isinstance(each, dict))]
    by_name = {name: tool.spec for tool in visible_tools.tools for name in (tool.spec.name, tool.operation.full_name)}
    return [by_name[name] for name in names if name in by_name]
