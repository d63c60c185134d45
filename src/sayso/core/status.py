"""The statuses of calls and runs, and every change that a call's may make."""

from sayso.core.values import LenientEnum


class CallStatus(LenientEnum):
    """Where a call stands."""

    QUEUED = "queued"
    """Asked for, or decided, and waiting for its turn."""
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
        """Whether nothing more can happen to the call."""
        return self not in CHANGES


class RunStatus(LenientEnum):
    """Where a run stands."""

    RUNNING = "running"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in (RunStatus.RUNNING, RunStatus.PAUSED)


class Wait(LenientEnum):
    """What a pending call waits for."""

    APPROVAL = "approval"
    EXTERNAL = "external"
    QUESTION = "question"
    AGENT = "agent"
    """Another agent's run, which is itself paused."""


class Decision(LenientEnum):
    """What ends a call's wait."""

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


CHANGES = {
    CallStatus.QUEUED: _statuses("running pending unknown ok failed invalid denied blocked limited rejected cancelled"),
    CallStatus.RUNNING: _statuses("ok failed blocked unknown pending"),
    CallStatus.PENDING: _statuses("queued rejected cancelled unknown"),
    CallStatus.UNKNOWN: _statuses("queued ok failed"),
}

SETTLED_AS = _statuses("ok failed")
"""What a failed call can still become, once someone has found out whether it took effect."""
