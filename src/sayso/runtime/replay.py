"""Replay: judging the recorded calls by other rules. No tool runs, and the rules are not stored."""

import asyncio
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, partial
from operator import attrgetter

from sayso.core.errors import ConfigError
from sayso.core.json import JsonObject
from sayso.core.operation import Operation
from sayso.core.threads import blocking
from sayso.core.values import Reservation
from sayso.policy import Policy, Rule
from sayso.runtime.replayed_runs import Effect, ReplayedCall, ReplayedRun, Skip, replayed_calls
from sayso.runtime.runtime import Runtime
from sayso.runtime.toolbox import OWN, Toolbox
from sayso.store import Transaction
from sayso.store.repositories import replay_rows

__all__ = ["PHRASES", "Effect", "EffectChange", "Progress", "Replay", "areplay", "replay"]

Progress = Callable[[int, int], None]
"""Called with how many calls have been read, and how many there are."""

PHRASES = {
    Effect.DENY: "be denied",
    Effect.LIMIT: "be over a limit",
    Effect.ASK: "need approval",
    Effect.ALLOW: "be allowed",
}


@dataclass(frozen=True, slots=True)
class EffectChange:
    """A call that the rules would treat differently, with the rule that would decide."""

    call: str
    tool: str
    before: Effect
    after: Effect
    rule: str
    reason: str


@dataclass(frozen=True)
class Replay:
    """The result of a replay."""

    calls: int
    """How many calls were judged."""
    changes: list[EffectChange]
    """Oldest first."""
    skipped: dict[str, int]
    """How many calls could not be judged, by the reason."""
    unmatched: list[str]
    """The labels of the rules that match no tool."""

    @property
    def counts(self) -> dict[Effect, int]:
        """How many calls would newly get each effect."""
        counted = Counter(change.after for change in self.changes)
        return {effect: counted[effect] for effect in Effect}

    @property
    def summary(self) -> str:
        """Such as "Of 500 calls, 14 would be denied, 31 would need approval."."""
        parts = [f"{number:,} would {PHRASES[effect]}" for effect, number in self.counts.items() if number]
        noun = "call" if self.calls == 1 else "calls"
        return f"Of {self.calls:,} {noun}, {', '.join(parts) or 'none would change'}."

    def to_json(self) -> JsonObject:
        """Return the replay as JSON values."""
        changes = [{name: getattr(change, name) for name in EffectChange.__slots__} for change in self.changes]
        return {"summary": self.summary, "counts": self.counts, **vars(self), "changes": changes}


def _apply_limits(calls: list[ReplayedCall]) -> Iterator[tuple[ReplayedCall, Reservation | None]]:
    """Yield each call in the order of time, with the limit that has no room for it, if there is one."""
    windows: dict[str, OrderedDict[str, tuple[float, Decimal]]] = defaultdict(OrderedDict)
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for call in sorted(calls, key=attrgetter("at")):
        amounts = [
            (each, each.holder(call.id, call.idempotency_key), Decimal(str(each.amount))) for each in call.reservations
        ]
        exceeded = None
        for reservation, holder, amount in amounts:
            window = windows[reservation.counter]
            while window and next(iter(window.values()))[0] <= call.at:
                totals[reservation.counter] -= window.popitem(last=False)[1][1]
            if holder not in window and totals[reservation.counter] + amount > Decimal(str(reservation.max)):
                exceeded = exceeded or reservation
        for reservation, holder, amount in () if exceeded else amounts:
            if not (reservation.summed and call.changed_nothing):
                _, held = windows[reservation.counter].pop(holder, (0, Decimal(0)))
                windows[reservation.counter][holder] = call.at + reservation.seconds * 1000, amount
                totals[reservation.counter] += amount - held
        yield call, exceeded


def _change_of(call: ReplayedCall, exceeded: Reservation | None = None) -> Iterator[EffectChange]:
    """Yield how the call would be treated differently, if it would."""
    if call.before is None or (verdict := call.verdict) is None:
        return
    if exceeded and call.before is not Effect.LIMIT:
        reason = f"This call would pass the limit of {exceeded.limit}."
        yield EffectChange(call.id, call.tool, call.before, Effect.LIMIT, exceeded.rule, reason)
    elif not exceeded and call.before != verdict.effect:
        yield EffectChange(call.id, call.tool, call.before, Effect(verdict.effect), verdict.rule, verdict.reason)


def _replay(
    runtime: Runtime, policy: Policy, baseline: Policy | None, toolbox: Toolbox, progress: Progress | None
) -> Replay:
    """With a baseline the calls are judged twice, and each pass is half of the progress."""

    def half(passes_done: int) -> Progress | None:
        return progress and (lambda number, total: progress((passes_done * total + number) // 2, total))

    with runtime.store.snapshot() as tx:
        if baseline is None:
            return _judge_all(tx, runtime, policy, toolbox, {}, progress)
        changes = _judge_all(tx, runtime, baseline, toolbox, {}, half(0)).changes
        return _judge_all(tx, runtime, policy, toolbox, {change.call: change.after for change in changes}, half(1))


def _judge_all(
    tx: Transaction,
    runtime: Runtime,
    policy: Policy,
    toolbox: Toolbox,
    before: dict[str, Effect],
    progress: Progress | None,
) -> Replay:
    """Judge every recorded call. `before` has the effects to compare with, where they are not the recorded ones."""
    operations = [tool.operation for tool in toolbox.tools.values()]

    @cache
    def find_tool(name: str) -> Operation | Skip:
        if tool := toolbox.tools.get(name):
            return tool.operation
        with suppress(ConfigError):
            if isinstance(of_an_agent := runtime.catalog.locate(name), Operation):
                operations.append(of_an_agent)
                return of_an_agent
        return Skip.SOURCE_DOWN if toolbox.outage(name) else Skip.TOOL_GONE

    judged, changes, limited, skipped = 0, list[EffectChange](), [], Counter[str]()
    total, new_run = replay_rows.count_calls(tx), partial(ReplayedRun, policy, toolbox.config.policy, find_tool)
    for number, call in enumerate(replayed_calls(replay_rows.events(tx), new_run), 1):
        if progress and (number % 500 == 0 or number == total):
            progress(number, total)
        if call.verdict is None:
            if not call.tool.startswith(f"{OWN}."):
                skipped[call.skipped.value] += 1
            continue
        judged += 1
        call.before = before.get(call.id, call.before)
        if call.reservations:
            call.request, call.arguments = "", None  # all these calls stay in memory
            limited.append(call)
        else:
            changes += _change_of(call)
    changes += (change for call, exceeded in _apply_limits(limited) for change in _change_of(call, exceeded))
    unmatched = [rule.label for rule in policy.unmatched(operations) if rule.source not in toolbox.down]
    return Replay(judged, sorted(changes, key=attrgetter("call")), dict(skipped), unmatched)


async def areplay(
    runtime: Runtime, rules: Iterable[Rule], progress: Progress | None = None, *, baseline: Iterable[Rule] | None = None
) -> Replay:
    """Return what would have become of the recorded calls if these had been all the rules, with today's tools.

    The result is compared with what the `baseline` rules would have done, or by default with what really happened.
    Raises ConfigError if a condition that is not in the baseline does not fit its tool. `progress` is called on another
    thread.
    """
    policy, toolbox = Policy(rules), await runtime.admin.atools()
    old = None if baseline is None else Policy(baseline)
    known = set(old.rules if old else ())
    new = Policy(rule for rule in policy.rules if rule not in known)
    for tool in toolbox.tools.values():
        new.check(tool.operation)
    return await asyncio.to_thread(_replay, runtime, policy, old, toolbox, progress)


replay = blocking(areplay)
