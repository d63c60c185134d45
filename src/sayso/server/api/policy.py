"""Rules, and what a change to them would have done to the recorded calls."""

import asyncio
from collections import Counter
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial
from itertools import chain

from pydantic import ConfigDict

from sayso.core.calls import plain_summary
from sayso.core.errors import ConfigError, NotFound, nearest
from sayso.core.json import JsonObject
from sayso.core.operation import Operation
from sayso.policy import Policy, Rule
from sayso.runtime.config import STORED
from sayso.runtime.replay import Effect, Shift, areplay
from sayso.server.api.basics import Admin, Body, CurrentAppState, Name, Version, api_router
from sayso.server.app_state import AppState
from sayso.store.repositories.versions import ABSENT, versions_of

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
    add: tuple[RuleBody, ...] = ()
    """Rules to store beside the others."""
    unset: tuple[str, ...] = ()
    """The stored rules to remove, each by its id or by a label such as `shop.refund`."""


@dataclass(frozen=True, kw_only=True)
class RuleView:
    """A rule in force."""

    id: str | None
    """Only a stored rule has an id and a version."""
    version: str | None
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
class RuleId:
    id: str


@dataclass(frozen=True)
class PolicyView:
    version: str
    rules: list[RuleView]


@dataclass(frozen=True, kw_only=True)
class ShiftView(Shift):
    """A call that the rules in force treat as `before`, and the changed ones as `after`."""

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


def _require_usable(app_state: AppState, rule: Rule) -> None:
    if rule.source not in (names := app_state.runtime.catalog.names):
        raise ConfigError(f"There is no source {rule.source[:100]!r}.{nearest(rule.source, names)}")
    if len(rule.operation) > 300 or not rule.operation.isprintable():
        raise ConfigError("A rule's operation is one line of up to 300 characters.")


def _fault_of(rule: Rule, operations: list[Operation]) -> str | None:
    """A tool's ruling names only the first of its broken rules, so each rule is tried alone."""
    faults = (Policy([rule]).ruling(operation).fault for operation in operations)
    return next((fault.reason for fault in faults if fault), None)


def _shift_view(app_state: AppState, shift: Shift) -> ShiftView:
    call = app_state.store.call(shift.call)
    summary = call.summary or plain_summary(call.tool, call.arguments if isinstance(call.arguments, dict) else {})
    return ShiftView(**asdict(shift), summary=summary, user=call.user, requested_at=call.requested_at)


@router.get("/policy")
async def get_policy(app_state: CurrentAppState, principal: Admin) -> PolicyView:
    """The rules of `sayso.toml` and of the store. `/tools` has what they come to for each tier."""
    versions = await app_state.store.aread(partial(versions_of, kind="rule"))
    toolbox = await app_state.runtime.admin.atools()
    written: list[tuple[str | None, Rule]] = [
        (None, each) for each in toolbox.config.policy.rules if each.origin != STORED
    ]
    written += (await app_state.runtime.admin.astored_rules()).items()
    patterns = ({(rule.label, rule.match) for rule in tool.ruling.matching} for tool in toolbox.tools.values())
    matches = Counter(chain.from_iterable(patterns))
    denied = [tool.operation for tool in toolbox.tools.values() if tool.ruling.fault]
    rules = [
        RuleView(
            id=rule_id,
            version=rule_id and versions.get(rule_id, ABSENT),
            label=rule.label,
            rule=rule.model_dump(mode="json", exclude_defaults=True),
            origin=rule.origin,
            stored=rule.origin == STORED,
            matches=matches[rule.label, rule.match],
            source_down=rule.source in toolbox.down,
            fault=_fault_of(rule, denied),
        )
        for rule_id, rule in sorted(written, key=lambda each: each[1].label)
    ]
    return PolicyView(toolbox.config.policy.version, rules)


@router.post("/policy/rules", status_code=201)
async def add_rule(app_state: CurrentAppState, principal: Admin, rule: RuleBody) -> RuleId:
    """Stores one more rule. The other rules for the same tools stay, and all of them hold."""
    _require_usable(app_state, rule)
    if not rule.model_dump(exclude_defaults=True, exclude={"source", "operation", "match"}):
        raise ConfigError("This rule says nothing, so it was not saved. Give it a severity, a condition or a limit.")
    return RuleId(await app_state.runtime.admin.aadd_rule(rule, by=principal.name))


@router.put("/policy/rules", status_code=204)
async def set_rule(
    app_state: CurrentAppState, principal: Admin, rule: RuleBody, version: Version, id: Name = None
) -> None:
    """Stores a rule in place of the one with this `id`, or else of the only one with the same source and pattern."""
    _require_usable(app_state, rule)
    await app_state.runtime.admin.aset_rule(rule, by=principal.name, rule_id=id or None, version=version)


@router.delete("/policy/rules/{rule:path}", status_code=204)
async def unset_rule(app_state: CurrentAppState, principal: Admin, rule: str, version: Version) -> None:
    """Removes a stored rule: by its id, or by its label `source.operation` if no other stored rule has that."""
    known = (await app_state.runtime.admin.astored_rules()).get(rule)
    source, _, operation = (known.label if known else rule).partition(".")
    rule_id = rule if known else None
    await app_state.runtime.admin.aunset_rule(source, operation, by=principal.name, rule_id=rule_id, version=version)


@router.post("/policy/replay")
async def replay_policy(app_state: CurrentAppState, principal: Admin, body: Proposal) -> ReplayView:
    """Judges every recorded call with the change and without it, and lists the differences. Nothing is stored."""
    for rule in (*body.set, *body.add):
        _require_usable(app_state, rule)
    gone = {*body.unset, *(rule.label for rule in body.set)}
    rules, stored = (
        (await app_state.runtime.catalog.config()).policy.rules,
        await app_state.runtime.admin.astored_rules(),
    )
    names = {*stored, *(rule.label for rule in stored.values())}
    if unknown := next((name for name in body.unset if name not in names), None):
        raise NotFound(f"No rule is stored as {unknown[:300]!r}.{nearest(unknown[:300], names)}")
    kept = [rule for rule in rules if rule.origin != STORED]
    # An id can be the label too, and then it names only its own rule.
    kept += [rule for key, rule in stored.items() if key not in gone and rule.label not in gone - stored.keys()]
    found = await areplay(app_state.runtime, [*kept, *body.set, *body.add], baseline=rules)
    latest = found.changes[: -MOST_SHIFTS - 1 : -1]
    return ReplayView(
        summary=found.summary,
        calls=found.calls,
        counts=found.counts,
        changes=await asyncio.to_thread(lambda: [_shift_view(app_state, shift) for shift in latest]),
        skipped=found.skipped,
        unmatched=found.unmatched,
    )
