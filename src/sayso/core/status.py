"""The statuses of calls and runs, and which status of a call may follow which."""

from sayso.core.values import LenientEnum


class CallStatus(LenientEnum):
    """The status of a call."""

    QUEUED = "queued"
    """Requested or approved, and not started yet."""
    RUNNING = "running"
    PENDING = "pending"
    """Waiting for an approval, an answer or an external result."""
    UNKNOWN = "unknown"
    """Started, and the outcome was lost to a crash or a timeout."""
    OK = "ok"
    FAILED = "failed"
    INVALID = "invalid"
    DENIED = "denied"
    BLOCKED = "blocked"
    LIMITED = "limited"
    REJECTED = "rejected"
    CANCELLED = "cancelled"

    @property
    def settled(self) -> bool:
        """True if the call has its result, and its run no longer waits for it."""
        return self not in NEXT_STATUSES


class RunStatus(LenientEnum):
    """The status of a run."""

    RUNNING = "running"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in (RunStatus.RUNNING, RunStatus.PAUSED)


class Wait(LenientEnum):
    """The kind of thing that a pending call waits for. `sayso.core.waits` has a class for each."""

    APPROVAL = "approval"
    EXTERNAL = "external"
    QUESTION = "question"
    AGENT = "agent"
    """Another agent's run, which is itself paused."""


class Decision(LenientEnum):
    """How a call's wait ended, or how its unknown outcome was resolved."""

    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    ANSWERED = "answered"
    HAPPENED = "happened"
    NOT_HAPPENED = "not-happened"
    RETRIED = "retried"
    CANCELLED = "cancelled"


def _statuses(words: str) -> frozenset[CallStatus]:
    return frozenset(map(CallStatus, words.split()))


NEXT_STATUSES = {
    CallStatus.QUEUED: _statuses("running pending unknown ok failed invalid denied blocked limited rejected cancelled"),
    CallStatus.RUNNING: _statuses("ok failed blocked unknown pending"),
    CallStatus.PENDING: _statuses("queued rejected cancelled unknown"),
    CallStatus.UNKNOWN: _statuses("queued ok failed"),
}
"""What may follow each open status in a worklog. `sayso.core.transitions` chooses among these."""

RESOLVED_STATUSES = _statuses("ok failed")
"""What a failed call can still become, once someone has found out whether it took effect."""
