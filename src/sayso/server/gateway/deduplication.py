"""Telling a repeated request from a new one.

The calls with one token, tool and arguments form a chain. Each has a key made from the one before it, so the chain
never forks, whichever servers race, and only its latest call can be open.
"""

from dataclasses import dataclass
from functools import cached_property

from sayso.agent import Agent
from sayso.core.calls import CallState
from sayso.core.conversation import Conversation
from sayso.core.json import JsonObject, fingerprint
from sayso.core.state import RunState
from sayso.core.status import RunStatus, Wait
from sayso.core.values import now
from sayso.runtime.run_keys import run_key
from sayso.runtime.toolbox import ResolvedTool
from sayso.store import Transaction
from sayso.store.audit.entries import fold
from sayso.store.repositories import worklog
from sayso.store.repositories.cache import Namespace

COLLECTED = Namespace("collected", bool)
"""The kind of record that says that a call's outcome has gone to a client."""
RESEND_MS = 60_000
UNCOLLECTED_MS = 3_600_000


@dataclass(frozen=True)
class Client:
    """Who calls through the gateway."""

    agent: Agent
    token: str
    """The token's id, to which limits, marks and matching belong."""
    by: str
    """The name that the worklog has for whoever holds the token."""
    user: str | None = None

    @cached_property
    def conversation(self) -> Conversation:
        return Conversation.of_gateway(self.token, self.user)

    def request_hash(self, tool: str, arguments: JsonObject) -> str:
        """What this client's identical requests share."""
        return fingerprint("gateway", self.agent.name, self.token, self.user, tool, arguments)


@dataclass(frozen=True)
class Latest:
    """The last call that was made for a request."""

    run: RunState
    collected: bool

    @property
    def call(self) -> CallState | None:
        return None if self.run.erased else next(iter(self.run.calls.values()), None)

    @property
    def open(self) -> bool:
        """Whether something can still happen to it. A cancelled run may hold a call that is still unknown."""
        return self.call is not None and not (self.run.status.ended and self.call.status.settled)

    @property
    def waited(self) -> bool:
        """Whether it was held up, so that its outcome is for whichever request comes next."""
        return self.call is not None and self.call.decided is not None

    @property
    def gated(self) -> bool:
        """Whether it waited for someone other than the client, who may have had to ask for it several times."""
        if not (call := self.call) or not call.decided:
            return False
        return bool(call.request) or not call.asked or call.asked.waits_for is not Wait.QUESTION

    @property
    def refused_as_repeat(self) -> bool:
        return bool(self.call and self.call.ended and self.call.ended.repeats)

    @property
    def owed(self) -> bool:
        """Whether it must not be made again before a client has had its outcome."""
        call = self.call
        return call is not None and not self.collected and bool(call.may_have_acted or self.waited or call.child)

    @property
    def age_ms(self) -> int:
        """How long ago it ended."""
        decided = self.call and self.call.decided
        return now() - max(self.run.last_at, decided.at if decided else 0)

    @property
    def matches(self) -> bool:
        """Whether an identical request means this call."""
        return self.open or (self.owed and self.age_ms < UNCOLLECTED_MS) or (self.gated and self.age_ms < RESEND_MS)


def may_wait(tool: ResolvedTool | None, untrusted: bool) -> bool:
    """False for a plain read, which policy never holds up and a repeat never harms."""
    if tool is None or not (tool.reads and tool.runs_beside_others):  # an agent is a read that runs alone
        return True
    operation, ruling = tool.operation, tool.ruling
    asks = ruling.requires_approval or any(rule.approve_when for rule in ruling.matching)
    return asks or operation.external or (untrusted and operation.address is not None)


def key_after(request: str, run_id: str | None) -> str:
    """The key of the call that follows this one in a request's chain."""
    return f"{request} after {run_id}"


def is_paused(tx: Transaction, request: str) -> bool:
    """Whether the request's last call waits, as a plain read does if it has asked a question."""
    found = worklog.latest_of_request(tx, request)
    return found is not None and found[1] == RunStatus.PAUSED


def latest(tx: Transaction, client: Client, request: str) -> Latest | None:
    """The request's last call, if it has any."""
    run_id, _ = worklog.latest_of_request(tx, request) or (None, "")
    caller = client.agent.profile.caller(client.user, client.token)
    # That misses a run that was erased, or whose server's clock is behind. The keys do not.
    while following := worklog.find(tx, run_key(caller, "call", key_after(request, run_id)) or ""):
        run_id = following
    return None if run_id is None else read_call(tx, run_id)


def read_call(tx: Transaction, run_id: str) -> Latest:
    """A call as it is now."""
    return Latest(fold(worklog.entries(tx, run_id)), bool(COLLECTED.get(tx, run_id)))


def collect(tx: Transaction, run_id: str) -> bool:
    """Notes that the outcome goes to a client. False if another has had it."""
    return COLLECTED.add(tx, run_id, True, 2 * UNCOLLECTED_MS / 1000)


def put_back(tx: Transaction, run_id: str) -> None:
    """Undoes `collect`, for a client that left at the last moment."""
    COLLECTED.delete(tx, run_id)
