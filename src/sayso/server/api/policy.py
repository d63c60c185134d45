"""Rules, and what a change to them would have done to the recorded calls."""

import asyncio
from dataclasses import asdict, dataclass
from datetime import datetime

from pydantic import ConfigDict

from sayso.core.calls import plain_summary
from sayso.core.errors import ConfigError, nearest
from sayso.core.json import JsonObject
from sayso.core.operation import Operation
from sayso.policy import Policy, Rule
from sayso.runtime.config import STORED
from sayso.runtime.replay import Effect, Shift, areplay
from sayso.server.api.basics import Admin, Body, TheSite, api_router
from sayso.server.site import Site

router = api_router("policy")
MOST_SHIFTS = 100


def _as_written(schema: JsonObject) -> None:
    del schema["properties"]["origin"]
    schema["required"].remove("match")


class RuleBody(Rule):
    """The keys of `[[rules]]` in `sayso.toml`."""

    model_config = ConfigDict(defer_build=False, json_schema_extra=_as_written)


class Proposal(Body):
    set: tuple[RuleBody, ...] = ()
    """Rules to store, each in place of a stored one with its source and pattern."""
    unset: tuple[str, ...] = ()
    """The labels of stored rules to remove, such as `shop.refund`."""


@dataclass(frozen=True, kw_only=True)
class RuleView:
    """A rule in force."""

    label: str
    rule: JsonObject
    origin: str
    stored: bool
    """It can be changed here. The others are in `sayso.toml`."""
    matches: int
    """How many tools it applies to."""
    source_down: bool
    """Its source cannot be listed just now, so `matches` and `fault` are not known."""
    fault: str | None
    """Why it denies every call of a tool: one of its expressions does not fit that tool."""


@dataclass(frozen=True)
class PolicyView:
    version: str
    rules: list[RuleView]


@dataclass(frozen=True, kw_only=True)
class ShiftView:
    """A call that the rules in force treat as `before`, and the changed ones as `after`."""

    call: str
    tool: str
    before: Effect
    after: Effect
    rule: str
    reason: str
    summary: str
    user: str | None
    requested_at: datetime


@dataclass(frozen=True, kw_only=True)
class ReplayView:
    """What would change. `changes` has the latest 100, and `counts` all."""

    summary: str
    calls: int
    counts: dict[Effect, int]
    changes: list[ShiftView]
    skipped: dict[str, int]
    unmatched: list[str]


def _require_usable(site: Site, rule: Rule) -> None:
    if rule.source not in (names := site.runtime.catalog.names):
        raise ConfigError(f"There is no source {rule.source[:100]!r}.{nearest(rule.source, names)}")
    if len(rule.operation) > 300 or not rule.operation.isprintable():
        raise ConfigError("A rule's operation is one line of up to 300 characters.")


def _fault_of(rule: Rule, operations: list[Operation]) -> str | None:
    """A tool's ruling names only the first of its broken rules, so each rule is tried alone."""
    faults = (Policy([rule]).ruling(operation).fault for operation in operations)
    return next((fault.reason for fault in faults if fault), None)


def _shift_view(site: Site, shift: Shift) -> ShiftView:
    call = site.store.call(shift.call)
    summary = call.summary or plain_summary(call.tool, call.arguments if isinstance(call.arguments, dict) else {})
    return ShiftView(**asdict(shift), summary=summary, user=call.user, requested_at=call.requested_at)


@router.get("/policy")
async def get_policy(site: TheSite, visitor: Admin) -> PolicyView:
    """The rules of `sayso.toml` and of the store. `/tools` has what they come to for each tier."""
    toolbox = await site.runtime.admin.atools()
    matching = [rule for tool in toolbox.tools.values() for rule in map(id, tool.ruling.matching)]
    denied = [tool.operation for tool in toolbox.tools.values() if tool.ruling.fault]
    rules = [
        RuleView(
            label=rule.label,
            rule=rule.model_dump(mode="json", exclude_defaults=True),
            origin=rule.origin,
            stored=rule.origin == STORED,
            matches=matching.count(id(rule)),
            source_down=rule.source in toolbox.down,
            fault=_fault_of(rule, denied),
        )
        for rule in sorted(toolbox.config.policy.rules, key=lambda rule: rule.label)
    ]
    return PolicyView(toolbox.config.policy.version, rules)


@router.put("/policy/rules", status_code=204)
async def set_rule(site: TheSite, visitor: Admin, rule: RuleBody) -> None:
    """Stores a rule, in place of a stored one with the same source and pattern."""
    _require_usable(site, rule)
    await site.runtime.admin.aset_rule(rule, by=visitor.name)


@router.delete("/policy/rules/{label:path}", status_code=204)
async def unset_rule(site: TheSite, visitor: Admin, label: str) -> None:
    """Removes a stored rule, by its label: `source.operation`."""
    source, _, operation = label.partition(".")
    await site.runtime.admin.aunset_rule(source, operation, by=visitor.name)


@router.post("/policy/replay")
async def replay_policy(site: TheSite, visitor: Admin, body: Proposal) -> ReplayView:
    """Judges every recorded call with the change and without it, and lists the differences. Nothing is stored."""
    for rule in body.set:
        _require_usable(site, rule)
    gone = {*body.unset, *(rule.label for rule in body.set)}
    rules = (await site.runtime.catalog.config()).policy.rules
    kept = [rule for rule in rules if rule.origin != STORED or rule.label not in gone]
    found = await areplay(site.runtime, [*kept, *body.set], baseline=rules)
    latest = found.changes[: -MOST_SHIFTS - 1 : -1]
    return ReplayView(
        summary=found.summary,
        calls=found.calls,
        counts=found.counts,
        changes=await asyncio.to_thread(lambda: [_shift_view(site, shift) for shift in latest]),
        skipped=found.skipped,
        unmatched=found.unmatched,
    )
