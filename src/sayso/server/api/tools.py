"""Tools and their sources, and calling a tool through the pipeline."""

from collections.abc import Sequence

from sayso.core.json import JsonObject
from sayso.core.results import Call
from sayso.core.values import Severity
from sayso.runtime.pin_review import PinReview
from sayso.server.api.basics import Admin, Body, CurrentProject, IdempotencyKey, Person, api_router
from sayso.services import sources, tools
from sayso.services.sources import SourceView
from sayso.services.tool_info import ToolView

router = api_router("tools")


class NewCall(Body):
    arguments: JsonObject | None = None
    agent: str | None = None
    """Call with this agent's tools, settings and shields. Only an admin calls with no agent."""


class Acceptance(Body):
    digest: str
    """The digest of the review that was read. If the tools have changed since, nothing is accepted."""


class Classification(Body):
    severities: dict[str, Severity]
    """By the operation's name, without its source."""


@router.get("/tools")
async def list_tools(project: CurrentProject, principal: Person) -> Sequence[ToolView]:
    """Lists every tool for an admin. Other users get those that they may call through an agent open to them."""
    return (await tools.listing(project, principal)).tools


@router.post("/tools/{tool:path}/calls")
async def try_tool(
    project: CurrentProject, principal: Person, tool: str, body: NewCall, idempotency_key: IdempotencyKey = None
) -> Call:
    """Calls a tool at the caller's tier. A refusal is the call's status. A call that waits runs once it is decided."""
    return await tools.call(project, principal, tool, body.arguments, agent=body.agent, key=idempotency_key)


@router.get("/tools/{tool:path}")
async def get_tool(project: CurrentProject, principal: Person, tool: str) -> ToolView:
    """Describes the tool named `source.operation`."""
    return await tools.get(project, principal, tool)


@router.get("/sources")
async def list_sources(project: CurrentProject, principal: Admin) -> list[SourceView]:
    """Lists the sources and their health. Sources are added only in `sayso.toml`."""
    return await sources.listing(project, principal)


@router.get("/sources/{source}/changes")
async def review_source(project: CurrentProject, principal: Admin, source: str) -> PinReview:
    """Shows how a remote source's tools differ from those that were accepted."""
    return await sources.review(project, principal, source)


@router.post("/sources/{source}/accept", status_code=204)
async def accept_source(project: CurrentProject, principal: Admin, source: str, body: Acceptance) -> None:
    """Accepts a source's tools as a review showed them."""
    await sources.accept(project, principal, source, body.digest)


@router.post("/sources/{source}/classify", status_code=204)
async def classify_tools(project: CurrentProject, principal: Admin, source: str, body: Classification) -> None:
    """Gives unclassified tools an exact rule each. If any is held or classified by now, none gets a rule."""
    await sources.classify(project, principal, source, body.severities)
