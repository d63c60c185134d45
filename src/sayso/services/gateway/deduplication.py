"""Telling a repeated request from a new one.

The calls with one token, tool and arguments form a chain. Each call's key is made from the call before it, so the
chain never forks, whichever servers race, and only its latest call can be open.
"""

from dataclasses import dataclass

from sayso.core.calls import CallState
from sayso.core.state import RunState
from sayso.core.status import RunStatus, Wait
from sayso.core.values import now
from sayso.runtime.run_keys import run_key
from sayso.runtime.toolbox import ResolvedTool
from sayso.services.gateway.client import GatewayClient
from sayso.store import Transaction
from sayso.store.audit.entries import fold
from sayso.store.repositories import worklog
from sayso.store.repositories.cache import Namespace

COLLECTED = Namespace("collected", bool)
"""The runs whose outcome has gone to a client."""
RESEND_MS = 60_000
"""For how long after a gated call ends an identical request counts as sent again, and gets the same outcome."""
UNCOLLECTED_MS = 3_600_000
"""For how long an outcome that no client has had is kept for an identical request."""


@dataclass(frozen=True)
class LatestCall:
    """The last call that was made for a request."""

    run: RunState
    collected: bool

    @property
    def call(self) -> CallState | None:
        return None if self.run.erased else next(iter(self.run.calls.values()), None)

    @property
    def open(self) -> bool:
        """Whether something can still happen to the call. A cancelled run may hold a call that is still unknown."""
        return self.call is not None and not (self.run.status.ended and self.call.status.settled)

    @property
    def waited(self) -> bool:
        """Whether the call was held up, so that its outcome is for whichever request comes next."""
        return self.call is not None and self.call.decided is not None

    @property
    def gated(self) -> bool:
        """Whether the call waited for someone other than the client, which may have sent its request several times."""
        if not (call := self.call) or not call.decided:
            return False
        return bool(call.approval_request) or not call.wait or call.wait.kind is not Wait.QUESTION

    @property
    def refused_as_repeat(self) -> bool:
        return bool(self.call and self.call.ended and self.call.ended.repeats)

    @property
    def owed(self) -> bool:
        """Whether a client must get this call's outcome before the call is made again."""
        call = self.call
        return call is not None and not self.collected and bool(call.may_have_acted or self.waited or call.child)

    @property
    def age_ms(self) -> int:
        """How long ago the call ended."""
        decided = self.call and self.call.decided
        return now() - max(self.run.last_at, decided.at if decided else 0)

    @property
    def matches(self) -> bool:
        """Whether an identical request means this call."""
        return self.open or (self.owed and self.age_ms < UNCOLLECTED_MS) or (self.gated and self.age_ms < RESEND_MS)


def may_wait(tool: ResolvedTool | None, untrusted: bool) -> bool:
    """Return whether a call of the tool may wait. A plain read does not, and repeating it does no harm."""
    if tool is None or not (tool.reads and tool.runs_beside_others):  # an agent is a read that runs alone
        return True
    operation, ruling = tool.operation, tool.ruling
    asks = ruling.requires_approval or any(rule.approve_when for rule in ruling.matching)
    return asks or operation.external or (untrusted and operation.address is not None)


def key_after(request_hash: str, run_id: str | None) -> str:
    """Return the key of the call that follows the one in `run_id`, in a request's chain."""
    return f"{request_hash} after {run_id}"


def is_paused(tx: Transaction, request_hash: str) -> bool:
    """Return whether the request's last call waits. Even a plain read does, if it has asked a question."""
    found = worklog.latest_of_request(tx, request_hash)
    return found is not None and found[1] == RunStatus.PAUSED


def latest(tx: Transaction, client: GatewayClient, request_hash: str) -> LatestCall | None:
    """Return the request's last call, or None if it has had no call."""
    run_id, _ = worklog.latest_of_request(tx, request_hash) or (None, "")
    caller = client.agent.profile.caller(client.user, client.token)
    # That query misses a run that was erased, or whose server's clock is behind. Following the keys finds those.
    while following := worklog.find(tx, run_key(caller, "call", key_after(request_hash, run_id)) or ""):
        run_id = following
    return None if run_id is None else read_call(tx, run_id)


def read_call(tx: Transaction, run_id: str) -> LatestCall:
    """Return a run's call as it is now."""
    return LatestCall(fold(worklog.entries(tx, run_id)), bool(COLLECTED.get(tx, run_id)))


def collect(tx: Transaction, run_id: str) -> bool:
    """Note that the outcome goes to a client. Returns False if another request has had it."""
    return COLLECTED.add(tx, run_id, True, 2 * UNCOLLECTED_MS / 1000)


def put_back(tx: Transaction, run_id: str) -> None:
    """Undo `collect`, for a client that left at the last moment."""
    COLLECTED.delete(tx, run_id)
