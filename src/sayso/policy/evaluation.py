"""What policy does with one call. The pipeline, the check before an approval, and replay all ask here."""

from typing import NamedTuple

from sayso.core.values import Reservation, Severity
from sayso.policy.facts import Facts, Verdict
from sayso.policy.ruling import CODE, DEFAULT_DENY, Ruling

UNTRUSTED, UNCERTAIN, REPEAT = "untrusted", "doubt", "repeat"
"""The rule names that are stored with a request for approval that one of the `Risks` caused."""


class Risks(NamedTuple):
    """What happened before a call that can make it need approval. Earlier calls are given by their ids."""

    untrusted: str | None = None
    """The untrusted content that the conversation has read."""
    invented_address: bool = False
    """The call reads from an address that no message or result held."""
    uncertain_equal: str | None = None
    """An equal call that may have taken effect."""
    uncertain_other: str | None = None
    """Another call of the tool that may have taken effect."""
    repeats: str | None = None
    """An equal call that has just succeeded."""
    succeeded: str | None = None
    """Another attempt at this same write that has succeeded."""


class Evaluation(NamedTuple):
    """Policy's verdict on a call. Risks and limits come second, as the pipeline must read the store to know them."""

    ruling: Ruling
    facts: Facts
    verdict: Verdict
    """By the caller's tiers and the rules' conditions alone."""

    @property
    def denied(self) -> bool:
        return self.verdict.effect == "deny"

    def reasons_to_ask(self, risks: Risks) -> list[Verdict]:
        """Return every reason why a call that is not denied needs approval. The first one names the deciding rule."""
        ruling, reasons = self.ruling, [self.verdict] if self.verdict.effect == "ask" else []

        def ask(rule: str, reason: str) -> None:
            reasons.append(Verdict("ask", rule, reason))

        if risks.untrusted and ruling.asks_after_untrusted:
            read = f"The conversation has read untrusted content ({risks.untrusted})"
            if ruling.severity is not Severity.READ_ONLY:
                ask(UNTRUSTED, f"{read}, which may have asked for this.")
            elif risks.invented_address:
                ask(UNTRUSTED, f"{read}, and no message or result held this address.")
        if call := risks.uncertain_equal:
            ask(UNCERTAIN, f"The same call may have taken effect already ({call}).")
        if call := risks.uncertain_other:
            ask(UNCERTAIN, f"An earlier call of this tool did not succeed, but may have taken effect ({call}).")
        if (call := risks.repeats) and not (ruling.allows_repeats or ruling.idempotent):
            ask(REPEAT, f"This repeats a call that has just succeeded ({call}).")
        elif (call := risks.succeeded) and not ruling.idempotent:
            ask(REPEAT, f"Another attempt at this call has succeeded ({call}), so this would do it a second time.")
        return reasons

    def outcome(self, risks: Risks) -> Verdict:
        """Return the one verdict that decides the call: the denial, the first reason to ask, or the permission."""
        return self.verdict if self.denied else next(iter(self.reasons_to_ask(risks)), self.verdict)

    def reservations(self) -> tuple[Reservation, ...]:
        """Return what the call takes from each limit's counter if it starts."""
        return () if self.denied else self.ruling.reservations(self.facts)


def evaluate(ruling: Ruling, facts: Facts) -> Evaluation:
    """Judge a call with valid arguments: first by the caller's tiers, and then by the rules' conditions.

    `is_policy_rule` must accept the `rule` of every denial, or replay skips the calls that were denied by it.
    """
    verdict = ruling.authorize(facts.caller.tiers)
    return Evaluation(ruling, facts, verdict if verdict.effect == "deny" else ruling.judge(facts))


def is_policy_rule(rule: str) -> bool:
    """Return whether a refusal's recorded `rule` came from policy, and not from the pipeline, as `budget` does.

    Replay judges only policy's refusals again. A name with a dot is a rule's label, such as `files.get_*`.
    """
    return "." in rule or rule in (CODE, DEFAULT_DENY)
