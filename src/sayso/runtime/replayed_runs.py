"""Following each recorded run for a replay, and evaluating its calls wherever the pipeline evaluated them.

Each call is judged in the history that it really had, since nobody knows what a model would have done after another
verdict. Events are read as plain JSON, as folding them into states would take several times as long.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import groupby
from operator import attrgetter

from sayso.core.calls import parse_arguments
from sayso.core.events import Event
from sayso.core.json import Json, JsonObject, loads
from sayso.core.operation import Operation
from sayso.core.values import Caller, LenientEnum, Reservation
from sayso.policy import EarlierCall, Facts, Policy, Risks, Verdict, evaluate
from sayso.policy.evaluation import REPEAT, UNCERTAIN, UNTRUSTED, is_policy_rule
from sayso.store.repositories.recount import changed_nothing
from sayso.store.repositories.replay_rows import EventRow


class Effect(LenientEnum):
    """What policy does with a call."""

    DENY = "deny"
    LIMIT = "limit"
    ASK = "ask"
    ALLOW = "allow"


class Skip(StrEnum):
    """Why calls cannot be judged, as a clause for the report."""

    ERASED = "their content is erased"
    DAMAGED = "their run is damaged"
    TOOL_GONE = "their tool is gone"
    SOURCE_DOWN = "their source is down"
    INVALID_NOW = "their arguments do not fit the tool now"
    STOPPED_EARLIER = "something other than a rule stopped them"


@dataclass(eq=False, slots=True)
class ReplayedCall:
    """A recorded call, with the effect that it had and the verdict that it would get."""

    id: str
    tool: str
    request: str
    """The data of its `Requested` event, which is parsed only if it is needed."""
    before: Effect | None = None
    verdict: Verdict | None = None
    """None if the call cannot be judged. `skipped` then says why."""
    skipped: Skip = Skip.STOPPED_EARLIER
    arguments: Json = None
    at: int = 0
    idempotency_key: str | None = None
    reservations: tuple[Reservation, ...] = ()
    changed_nothing: bool = False


@dataclass
class ReplayedRun:
    """One run as the proposed policy sees it, event by event."""

    policy: Policy
    present_policy: Policy
    find_tool: Callable[[str], Operation | Skip]
    caller: Caller
    untrusted: str | None
    calls: dict[str, ReplayedCall] = field(default_factory=dict)
    _succeeded: list[tuple[ReplayedCall, str]] = field(default_factory=list)
    _results: list[EarlierCall] = field(default_factory=list)

    def apply(self, row: EventRow) -> None:
        _, _, at, kind, call_id, tool, status, data = row
        if data is None:
            raise ValueError("Only a part of the run is erased.")
        if kind == "requested":
            self.calls[call_id] = ReplayedCall(call_id, tool, data)
        elif kind == "marked":
            if not self.untrusted and (cause := loads(data).get("untrusted")) and self._still_taints(cause):
                self.untrusted = cause
        elif status == "ok":
            self._succeeded.append((self.calls[call_id], data))
            operation = self.find_tool(tool)
            if not self.untrusted and isinstance(operation, Operation) and self.policy.ruling(operation).untrusted:
                self.untrusted = f"the result of {tool}"
        elif kind == "started":
            self.calls[call_id].changed_nothing = False
            self._judge(self.calls[call_id], Effect.ALLOW, at, loads(data))
        elif kind == "asked" and (details := loads(data)).get("waits_for", "approval") == "approval":
            self._judge(self.calls[call_id], Effect.ASK, at, details)
        elif status in ("denied", "limited") and is_policy_rule(loads(data).get("rule", "")):
            self._judge(self.calls[call_id], Effect.DENY if status == "denied" else Effect.LIMIT, at, {})
        elif status == "failed" or kind == "decided":
            self.calls[call_id].changed_nothing = changed_nothing(Event.decode(kind, loads(data) | {"status": status}))

    def _still_taints(self, cause: str) -> bool:
        """A recorded taint stays, unless it came from a rule or a declaration that the proposed policy waives."""
        operation = self.find_tool(cause.removeprefix("the result of "))
        if isinstance(operation, Skip) or self.policy.ruling(operation).untrusted:
            return True
        return not (operation.untrusted or self.present_policy.ruling(operation).untrusted)

    def _judge(self, call: ReplayedCall, recorded: Effect, at: int, details: JsonObject) -> None:
        """Evaluate a call at one of its events. After the first, only a refusal changes its effect or its verdict."""
        if call.before is None or recorded in (Effect.DENY, Effect.LIMIT):
            call.before = recorded
        call.arguments = details.get("arguments", call.arguments)
        call.idempotency_key = details.get("idempotency_key", call.idempotency_key)
        if isinstance(operation := self.find_tool(call.tool), Skip):
            call.skipped = operation
            return
        ruling, reservations = self.policy.ruling(operation), call.reservations
        verdict = ruling.authorize(self.caller.tiers)  # as in the pipeline, this comes before validation
        if verdict.effect != "deny":
            try:
                arguments = _valid_arguments(call, operation, details.get("definition"))
            except Exception:  # a tool's own validators may raise anything
                call.skipped, call.verdict = Skip.INVALID_NOW, None
                return
            results = self._earlier_results() if ruling.reads_results else ()
            evaluation = evaluate(ruling, Facts(arguments, self.caller, results))
            verdict = evaluation.outcome(self._risks(details))
            # A call that would newly need approval is taken as approved. One that did need it counts once it starts.
            goes_ahead = recorded is not Effect.ASK or verdict.effect == "allow"
            reservations = evaluation.reservations() if goes_ahead else ()
        if call.verdict is None or verdict.effect == "deny":
            call.verdict = verdict
        call.at, call.reservations = at, reservations if call.verdict.effect != "deny" else ()

    def _earlier_results(self) -> list[EarlierCall]:
        new = self._succeeded[len(self._results) :]
        self._results += (EarlierCall(call.tool, call.arguments, loads(data).get("content")) for call, data in new)
        return self._results

    def _risks(self, details: JsonObject) -> Risks:
        """Return a call's risks. Earlier writes and addresses are known only by the rule that asked for approval."""
        rule = details.get("rule")
        if rule == UNCERTAIN:
            return Risks(self.untrusted, uncertain_other=", ".join(details.get("earlier", ())) or "not recorded")
        if rule == REPEAT:
            return Risks(self.untrusted, repeats=details.get("repeats"), succeeded=details.get("succeeded"))
        return Risks(self.untrusted, invented_address=rule == UNTRUSTED)


def _valid_arguments(call: ReplayedCall, operation: Operation, definition: str | None) -> Json:
    """Return a call's arguments as today's tool would validate them."""
    if definition == operation.version:
        return call.arguments
    sent = parse_arguments(loads(call.request).get("raw", "")) if call.arguments is None else call.arguments
    if not isinstance(sent, dict):
        raise ValueError("The arguments are not an object.")
    return operation.parse(sent).json


def replayed_calls(
    events: Iterable[EventRow], new_run: Callable[[Caller, str | None], ReplayedRun]
) -> Iterator[ReplayedCall]:
    """Yield every recorded call with its verdict. A run inherits the taint of its conversation's earlier runs."""
    tainted: dict[object, str] = {}
    for _, (first, *rows) in groupby(events, attrgetter("run")):
        if first.data is None:
            yield from _skipped(rows, Skip.ERASED)
            continue
        try:
            start = loads(first.data)
            caller = _caller_of(start.get("caller", {}))
            conversation = (key := start.get("conversation")) and (caller.owner, caller.agent, caller.user, key)
            run = new_run(caller, tainted.get(conversation))
            for row in rows:
                run.apply(row)
        except (ValueError, LookupError, TypeError, AttributeError):
            yield from _skipped([first, *rows], Skip.DAMAGED)
            continue
        if conversation and run.untrusted:
            tainted[conversation] = run.untrusted
        yield from run.calls.values()


def _skipped(rows: list[EventRow], why: Skip) -> list[ReplayedCall]:
    return [ReplayedCall(row.call, row.tool, "", skipped=why) for row in rows if row.kind == "requested"]


def _caller_of(stored: JsonObject) -> Caller:
    tiers, via = tuple(stored.get("tiers", Caller().tiers)), tuple(stored.get("via", ()))
    user = stored.get("user") or None  # format 1 kept an empty name
    return replace(Caller(**stored), tiers=tiers, via=via, user=user)
