"""Tools and their sources, and trying one through the pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sayso.core.errors import NotFound
from sayso.core.json import JsonObject
from sayso.core.results import Call
from sayso.core.values import Severity, Tier
from sayso.project import classifying
from sayso.project.checks import suggested_severity
from sayso.runtime.admin import PinReview
from sayso.runtime.listing_wait import NO_ANSWER_YET, waiting_at_most
from sayso.runtime.toolbox import ResolvedTool
from sayso.server import trials
from sayso.server.api.basics import Admin, Body, CurrentAppState, IdempotencyKey, Person, api_router

router = api_router("tools")


class Trial(Body):
    arguments: JsonObject | None = None
    agent: str | None = None
    """Call with this agent's tools, settings and shields. Only an admin calls with no agent."""


class Acceptance(Body):
    digest: str
    """Of the review that was read. If the tools have changed since, nothing is accepted."""


class Classification(Body):
    severities: dict[str, Severity]
    """By the operation's name, without its source."""


@dataclass(frozen=True)
class Outlook:
    """What a call at some tier meets, before its arguments are known."""

    effect: Literal["allow", "ask", "deny"]
    rule: str
    reason: str

    @classmethod
    def of(cls, tool: ResolvedTool, tiers: Sequence[Tier]) -> "Outlook":
        verdict = tool.authorize(tiers)
        if verdict.effect == "allow" and tool.ruling.requires_approval:
            return cls("ask", verdict.rule, f"{verdict.reason} Each call needs approval.")
        return cls(verdict.effect, verdict.rule, verdict.reason)


@dataclass(frozen=True, kw_only=True)
class ToolView:
    """A tool with what policy says of it."""

    name: str
    source: str
    operation: str
    description: str
    schema: JsonObject
    hints: JsonObject
    severity: Severity | None
    suggested_severity: Severity | None
    """What its own hints suggest."""
    classified_by: str
    tiers: dict[Tier, Outlook]
    restrictions: list[str]
    """Conditions and limits, in words."""
    held: str | None
    """Why nobody may call it until its definition is accepted."""
    unusable: str | None
    """Why it cannot be called at all, and is offered to no model."""
    fault: str | None
    """Why every call is denied: a rule's expression does not fit the tool."""
    idempotent: bool
    untrusted: bool
    has_settings: bool

    @classmethod
    def of(cls, tool: ResolvedTool) -> "ToolView":
        operation, ruling = tool.operation, tool.ruling
        restrictions = [f"Denied when {rule.deny_when}" for rule in ruling.matching if rule.deny_when]
        restrictions += [f"Needs approval when {rule.approve_when}" for rule in ruling.matching if rule.approve_when]
        restrictions += [f"At most {limit}" for rule in ruling.matching for limit in rule.limits]
        restrictions += ["Approved by someone other than who asked"] * ruling.separate_approver
        return cls(
            name=operation.full_name,
            source=operation.source,
            operation=operation.name,
            description=tool.spec.description,
            schema=tool.spec.schema,
            hints=operation.hints,
            severity=ruling.severity,
            suggested_severity=suggested_severity(operation),
            classified_by=ruling.rule,
            tiers={tier: Outlook.of(tool, [tier]) for tier in Tier},
            restrictions=restrictions,
            held=tool.held.reason if tool.held and tool.held.rule == "pin" else None,
            unusable=tool.held.reason if tool.held and tool.held.rule == "unusable" else None,
            fault=ruling.fault.reason if ruling.fault else None,
            idempotent=ruling.idempotent,
            untrusted=ruling.untrusted,
            has_settings=bool(operation.settings),
        )


@dataclass(frozen=True, kw_only=True)
class SourceView:
    """A source as it answers now. `down` says why it does not."""

    name: str
    kind: str
    down: str | None
    connecting: bool
    """It is down only because a page did not wait for it."""
    tools: int
    held: int
    unclassified: int
    broken: int
    """How many of its tools a broken rule denies."""


@router.get("/tools")
async def list_tools(app_state: CurrentAppState, principal: Person) -> list[ToolView]:
    """Every tool for an admin. For others, those that they may call through an agent that is open to them."""
    if principal.admin:
        tools = list((await app_state.runtime.admin.atools()).tools.values())
    else:
        by_agent = await trials.tools_by_agent(app_state, principal)
        tools = list({tool.operation.full_name: tool for own in by_agent.values() for tool in own}.values())
    return sorted(map(ToolView.of, tools), key=lambda tool: (tool.source, tool.operation))


@router.post("/tools/{tool:path}/calls")
async def try_tool(
    app_state: CurrentAppState, principal: Person, tool: str, body: Trial, idempotency_key: IdempotencyKey = None
) -> Call:
    """Calls a tool for real, at the caller's tier. A refusal is its status; a gated call goes on once decided."""
    if not 0 < len(tool) <= 300:
        raise NotFound("A tool's name has 1 to 300 characters.")
    agent = await trials.agent_for(app_state, principal, tool, body.agent)
    call = await app_state.runtime.acall(
        tool,
        body.arguments,
        agent=agent,
        role=principal.tier,
        user=principal.name,
        key=idempotency_key,
        background=True,
    )
    return principal.call(call)


@router.get("/tools/{tool:path}")
async def get_tool(app_state: CurrentAppState, principal: Person, tool: str) -> ToolView:
    """One tool, by `source.operation`."""
    if (source := tool.partition(".")[0]) in app_state.runtime.catalog.names:
        with waiting_at_most(None):  # a page does without other sources, but not without this one
            await app_state.runtime.admin.atools(source)
    for each in await list_tools(app_state, principal):
        if each.name == tool:
            return each
    raise NotFound(f"There is no tool {tool[:100]!r} here. Its source may be down, or your tier may not call it.")


@router.get("/sources")
async def list_sources(app_state: CurrentAppState, principal: Admin) -> list[SourceView]:
    """The sources and their health. Only `sayso.toml` adds one."""
    toolbox = await app_state.runtime.admin.atools()
    by_source: dict[str, list[ResolvedTool]] = {name: [] for name in sorted(app_state.runtime.catalog.names)}
    for tool in toolbox.tools.values():
        by_source[tool.operation.source].append(tool)
    return [
        SourceView(
            name=name,
            kind=app_state.project.kinds.get(name, "python"),
            down=toolbox.down.get(name),
            connecting=toolbox.down.get(name) == NO_ANSWER_YET,
            tools=len(tools),
            held=sum(tool.held is not None and tool.held.rule == "pin" for tool in tools),
            unclassified=sum(tool.ruling.severity is None for tool in tools),
            broken=sum(tool.ruling.fault is not None for tool in tools),
        )
        for name, tools in by_source.items()
    ]


@router.get("/sources/{source}/changes")
async def review_source(app_state: CurrentAppState, principal: Admin, source: str) -> PinReview:
    """How a remote source's tools differ from those that were accepted."""
    return await app_state.runtime.admin.areview(source)


@router.post("/sources/{source}/accept", status_code=204)
async def accept_source(app_state: CurrentAppState, principal: Admin, source: str, body: Acceptance) -> None:
    """Accepts a source's tools as a review showed them."""
    await app_state.runtime.admin.aaccept(source, body.digest or "none", by=principal.name)


@router.post("/sources/{source}/classify", status_code=204)
async def classify_tools(app_state: CurrentAppState, principal: Admin, source: str, body: Classification) -> None:
    """Gives unclassified tools an exact rule each. If one is held or has a severity by now, none gets one."""
    await classifying.classify(app_state.runtime, source, body.severities, by=principal.name)
