"""Judging the recorded calls by other rules. Nothing runs, and the rules are not stored.

Each call is judged in the history that it really had: what a model would have done after another verdict is unknown.
The events are read as plain JSON, as folding them into states would take several times as long.
"""

import asyncio
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache, partial
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

from sayso.core.errors import ConfigError
from sayso.core.events import Event
from sayso.core.json import Json, JsonObject, loads
from sayso.core.operation import Operation
from sayso.core.threads import blocking
from sayso.core.values import Caller, LenientEnum, Reservation, Severity
from sayso.policy import EarlierCall, Facts, Policy, Rule, Ruling, Verdict
from sayso.policy.ruling import CODE, DEFAULT_DENY
from sayso.runtime.runtime import Runtime
from sayso.runtime.toolbox import OWN, Toolbox
from sayso.store import Transaction
from sayso.store.repositories.recount import changed_nothing

Progress = Callable[[int, int], None]
"""Is told how many calls have been read, and how many there are."""

ERASED, GONE, DOWN = "their content is erased", "their tool is gone", "their source is down"
UNFIT, STOPPED = "their arguments do not fit the tool now", "something other than a rule stopped them"
DAMAGED = "their run is damaged"
_PAGE = 2000


class Effect(LenientEnum):
    """What policy does with a call."""

    DENY = "deny"
    LIMIT = "limit"
    ASK = "ask"
    ALLOW = "allow"


PHRASES = {
    Effect.DENY: "be denied",
    Effect.LIMIT: "be over a limit",
    Effect.ASK: "need approval",
    Effect.ALLOW: "be allowed",
}


@dataclass(frozen=True, slots=True)
class Shift:
    """A call that the rules would treat otherwise than it was, with the rule that would decide."""

    call: str
    tool: str
    before: Effect
    after: Effect
    rule: str
    reason: str


@dataclass(frozen=True)
class Replay:
    """What would change."""

    calls: int
    """How many were judged."""
    changes: list[Shift]
    """Oldest first."""
    skipped: dict[str, int]
    """How many could not be judged, by a clause that says why."""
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
        return f"Of {self.calls:,} call{'s' * (self.calls != 1)}, {', '.join(parts) or 'none would change'}."

    def to_json(self) -> JsonObject:
        """The replay as JSON values."""
        changes = [{name: getattr(change, name) for name in Shift.__slots__} for change in self.changes]
        return {"summary": self.summary, "counts": self.counts, **vars(self), "changes": changes}


@dataclass(eq=False, slots=True)
class _Trial:
    """One call on its way through the rules."""

    call: str
    tool: str
    sent: str
    before: Effect | None = None
    verdict: Verdict | None = None
    arguments: Json = None
    at: int = 0
    idempotency_key: str | None = None
    reservations: tuple[Reservation, ...] = ()
    changed_nothing: bool = False
    skipped: str = STOPPED


@dataclass
class _Run:
    """The rules' view of one run, event by event."""

    policy: Policy
    present: Policy
    find: Callable[[str], Operation | str]
    caller: Caller
    untrusted: bool
    trials: dict[str, _Trial] = field(default_factory=dict)
    done: list[tuple[_Trial, str]] = field(default_factory=list)
    earlier: list[EarlierCall] = field(default_factory=list)

    def apply(self, at: int, kind: str, call: str, tool: str, status: str, data: str) -> None:
        if kind == "requested":
            self.trials[call] = _Trial(call, tool, data)
        elif kind == "marked":
            cause = loads(data).get("untrusted")
            self.untrusted = self.untrusted or bool(cause and self._still_marks(cause))
        elif status == "ok":
            self.done.append((self.trials[call], data))
            if not self.untrusted and not isinstance(operation := self.find(tool), str):
                self.untrusted = self.policy.ruling(operation).untrusted
        elif kind == "started":
            self.trials[call].changed_nothing = False
            self._judge(self.trials[call], Effect.ALLOW, at, loads(data))
        elif kind == "asked" and (details := loads(data)).get("waits_for", "approval") == "approval":
            self._judge(self.trials[call], Effect.ASK, at, details)
        elif status in ("denied", "limited") and _is_of_policy(loads(data).get("rule", "")):
            self._judge(self.trials[call], Effect.DENY if status == "denied" else Effect.LIMIT, at, {})
        elif status == "failed" or kind == "decided":
            self.trials[call].changed_nothing = changed_nothing(Event.decode(kind, loads(data) | {"status": status}))

    def _still_marks(self, cause: str) -> bool:
        """A mark stays, unless a rule or the tool's declaration explains it and the proposal waives that."""
        operation = self.find(cause.removeprefix("the result of "))
        if isinstance(operation, str) or self.policy.ruling(operation).untrusted:
            return True
        return not (operation.untrusted or self.present.ruling(operation).untrusted)

    def _judge(self, trial: _Trial, recorded: Effect, at: int, details: JsonObject) -> None:
        """A call is judged wherever the pipeline judged it. After the first time, only a refusal is news."""
        if trial.before is None or recorded in (Effect.DENY, Effect.LIMIT):
            trial.before = recorded
        trial.arguments = details.get("arguments", trial.arguments)
        trial.idempotency_key = details.get("idempotency_key", trial.idempotency_key)
        if isinstance(operation := self.find(trial.tool), str):
            trial.skipped = operation
            return
        ruling, reservations = self.policy.ruling(operation), trial.reservations
        verdict = ruling.authorize(self.caller.tiers)
        if verdict.effect != "deny":
            try:
                arguments = _arguments(trial, operation, details.get("definition"))
            except Exception:  # a tool's own validators may raise anything
                trial.skipped, trial.verdict = UNFIT, None
                return
            facts = Facts(arguments, self.caller, self._results() if ruling.reads_results else ())
            verdict = self._with_marks(ruling.judge(facts), ruling, details.get("rule"))
            # A call that would newly ask is taken as approved. One that did ask counts only once it starts.
            goes_ahead = recorded is not Effect.ASK or verdict.effect == "allow"
            reservations = ruling.reservations(facts) if verdict.effect != "deny" and goes_ahead else ()
        if trial.verdict is None or verdict.effect == "deny":
            trial.verdict = verdict
        trial.at, trial.reservations = at, reservations if trial.verdict.effect != "deny" else ()

    def _results(self) -> list[EarlierCall]:
        new = self.done[len(self.earlier) :]
        self.earlier += (EarlierCall(trial.tool, trial.arguments, loads(data).get("content")) for trial, data in new)
        return self.earlier

    def _with_marks(self, verdict: Verdict, ruling: Ruling, asked_by: str | None) -> Verdict:
        if verdict.effect != "allow":
            return verdict
        if asked_by == "doubt":
            return Verdict("ask", "doubt", "An earlier call of this tool may have taken effect.")
        if asked_by == "repeat" and not (ruling.allows_repeats or ruling.idempotent):
            return Verdict("ask", "repeat", "It repeats a call that had just succeeded.")
        exposed = ruling.severity is not Severity.READ_ONLY or asked_by == "untrusted"
        if self.untrusted and exposed and ruling.asks_after_untrusted:
            return Verdict("ask", "untrusted", "The conversation has read untrusted content.")
        return verdict


def _is_of_policy(rule: str) -> bool:
    return "." in rule or rule in (CODE, DEFAULT_DENY)


def _arguments(trial: _Trial, operation: Operation, definition: str | None) -> Any:
    if definition == operation.version:
        return trial.arguments
    sent = loads(loads(trial.sent).get("raw", "").strip() or "{}") if trial.arguments is None else trial.arguments
    if not isinstance(sent, dict):
        raise ValueError("The arguments are no object.")
    return operation.parse(sent).json


def _events(tx: Transaction) -> Iterator[Any]:
    query = (
        "SELECT run, seq, at, type, call, tool, status, data FROM events WHERE (run, seq) > (?, ?) AND type IN"
        " ('run_started', 'requested', 'asked', 'started', 'ended', 'marked', 'decided')"
        f" ORDER BY run, seq LIMIT {_PAGE}"
    )
    last = ("", 0)
    while page := tx.execute(query, last).fetchall():
        yield from page
        last = page[-1][:2]


def _trials(tx: Transaction, begin: Callable[[Caller, bool], _Run]) -> Iterator[_Trial]:
    marked: set[object] = set()
    for _, (first, *rows) in groupby(_events(tx), itemgetter(0)):
        if (data := first[-1]) is None:
            yield from (_Trial(row[4], row[5], "", skipped=ERASED) for row in rows if row[3] == "requested")
            continue
        try:
            start = loads(data)
            who = start.get("caller", {})
            who["user"] = who.get("user") or None  # format 1 kept an empty name
            caller = Caller(
                **who | {"tiers": tuple(who.get("tiers", Caller().tiers)), "via": tuple(who.get("via", ()))}
            )
            thread = (key := start.get("conversation")) and (caller.owner, caller.agent, caller.user, key)
            run = begin(caller, thread in marked)
            for row in rows:
                run.apply(*row[2:])
        except (ValueError, LookupError, TypeError, AttributeError):
            yield from (_Trial(row[4], row[5], "", skipped=DAMAGED) for row in (first, *rows) if row[3] == "requested")
            continue
        if thread and run.untrusted:
            marked.add(thread)
        yield from run.trials.values()


def _over_limits(trials: list[_Trial]) -> Iterator[tuple[_Trial, Reservation | None]]:
    """Each call in the order of time, with the limit that has no room for it, if there is one."""
    windows: dict[str, OrderedDict[str, tuple[float, Decimal]]] = defaultdict(OrderedDict)
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for trial in sorted(trials, key=attrgetter("at")):
        amounts = [
            (each, each.holder(trial.call, trial.idempotency_key), Decimal(str(each.amount)))
            for each in trial.reservations
        ]
        full = None
        for reservation, holder, amount in amounts:
            window = windows[reservation.counter]
            while window and next(iter(window.values()))[0] <= trial.at:
                totals[reservation.counter] -= window.popitem(last=False)[1][1]
            if holder not in window and totals[reservation.counter] + amount > Decimal(str(reservation.max)):
                full = full or reservation
        for reservation, holder, amount in () if full else amounts:
            if not (reservation.summed and trial.changed_nothing):
                _, held = windows[reservation.counter].pop(holder, (0, Decimal(0)))
                windows[reservation.counter][holder] = trial.at + reservation.seconds * 1000, amount
                totals[reservation.counter] += amount - held
        yield trial, full


def _shifts(trial: _Trial, full: Reservation | None = None) -> Iterator[Shift]:
    if trial.before is None or (verdict := trial.verdict) is None:
        return
    if full and trial.before is not Effect.LIMIT:
        reason = f"This call would pass the limit of {full.limit}."
        yield Shift(trial.call, trial.tool, trial.before, Effect.LIMIT, full.rule, reason)
    elif not full and trial.before != verdict.effect:
        yield Shift(trial.call, trial.tool, trial.before, Effect(verdict.effect), verdict.rule, verdict.reason)


def _replay(
    runtime: Runtime, policy: Policy, baseline: Policy | None, toolbox: Toolbox, progress: Progress | None
) -> Replay:
    """With a baseline the calls are judged twice, and each pass is half of the progress."""

    def half(done_before: int) -> Progress | None:
        return progress and (lambda number, total: progress((done_before * total + number) // 2, total))

    with runtime.store.snapshot() as tx:
        if baseline is None:
            return _judge_all(tx, runtime, policy, toolbox, {}, progress)
        shifts = _judge_all(tx, runtime, baseline, toolbox, {}, half(0)).changes
        return _judge_all(tx, runtime, policy, toolbox, {shift.call: shift.after for shift in shifts}, half(1))


def _judge_all(
    tx: Transaction,
    runtime: Runtime,
    policy: Policy,
    toolbox: Toolbox,
    before: dict[str, Effect],
    progress: Progress | None,
) -> Replay:
    """`before` has the effects to compare with, where they are not the recorded ones."""
    operations = [tool.operation for tool in toolbox.tools.values()]

    @cache
    def find(name: str) -> Operation | str:
        """The tool, or why its calls cannot be judged."""
        if tool := toolbox.tools.get(name):
            return tool.operation
        with suppress(ConfigError):
            if isinstance(brought := runtime.catalog.locate(name), Operation):
                operations.append(brought)
                return brought
        return DOWN if toolbox.outage(name) else GONE

    judged, changes, metered, skipped = 0, list[Shift](), [], Counter[str]()
    total = tx.execute("SELECT count(*) FROM calls").fetchall()[0][0]
    for number, trial in enumerate(_trials(tx, partial(_Run, policy, toolbox.config.policy, find)), 1):
        if progress and (number % 500 == 0 or number == total):
            progress(number, total)
        if trial.verdict is None:
            skipped[trial.skipped] += not trial.tool.startswith(f"{OWN}.")
            continue
        judged += 1
        trial.before = before.get(trial.call, trial.before)
        if trial.reservations:
            trial.sent, trial.arguments = "", None
            metered.append(trial)
        else:
            changes += _shifts(trial)
    changes += (shift for trial, full in _over_limits(metered) for shift in _shifts(trial, full))
    unmatched = [rule.label for rule in policy.unmatched(operations) if rule.source not in toolbox.down]
    return Replay(judged, sorted(changes, key=attrgetter("call")), dict(+skipped), unmatched)


async def areplay(
    runtime: Runtime, rules: Iterable[Rule], progress: Progress | None = None, *, baseline: Iterable[Rule] | None = None
) -> Replay:
    """What would have become of the recorded calls if these had been all the rules, under the tools as they are now.

    That is compared with what the `baseline` rules would have done, or with none given, with what really happened.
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
