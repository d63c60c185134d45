"""The principal: who is behind a request or a command, and what they may see and decide."""

from dataclasses import dataclass, field, replace
from functools import partial

from sayso.core.calls import CallState
from sayso.core.errors import Forbidden
from sayso.core.events import PRIVATE_ERROR
from sayso.core.json import JsonObject
from sayso.core.results import Call, Run
from sayso.core.state import RunState
from sayso.core.status import CallStatus, Wait
from sayso.core.values import Caller, Tier, now
from sayso.core.waits import CallWait
from sayso.runtime.admin import system_user
from sayso.store import Store
from sayso.store.audit.entries import Entry
from sayso.store.repositories import removals
from sayso.store.repositories.tokens import Token
from sayso.store.repositories.users import User
from sayso.store.repositories.writes import UNCERTAIN_MS

_PUBLIC_EVENT_FIELDS = {
    "run_started": "conversation",
    "run_moved": "error",
    "cancel_requested": "by",
    "prompted": "text correction",
    "replied": "text usage cut_off discarded",
    "requested": "name raw",
    "asked": "waits_for summary reason arguments schema expires grants",
    "decided": "decision by reason arguments",
    "started": "arguments",
    "ended": "content sources latency_ms",
    "linked": "run",
    "flagged": "shield stage action",
    "marked": "untrusted",
    "noted": "topic",
}
"""The fields of each event that a principal who is no admin sees. A new field stays hidden until it is listed."""


@dataclass(frozen=True)
class Principal:
    """A user (signed in, or through a token of their own), the person at the command line, or a token with no user.

    The rules about who sees or decides a run or a call are here. Those that take a run may read the store.
    """

    store: Store = field(repr=False, compare=False)
    user: User | None = None
    token: Token | None = None
    at_command_line: bool = False
    """True for the person at the command line. Their `user` is no account, even if an account has the same name."""
    intact_runs: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    """Runs that are known to have no removed user or agent. This spares a long listing one query for each run."""

    @classmethod
    def for_command_line(cls, store: Store, name: str | None = None) -> "Principal":
        """Return the person at the command line, who can open the store and so is an admin.

        The worklog records them as `name`, or else as the system's user.
        """
        return cls(store, User(name=name or system_user(), tier=Tier.OPERATOR, admin=True), at_command_line=True)

    @property
    def admin(self) -> bool:
        return self.user is not None and self.user.admin

    @property
    def name(self) -> str:
        """The name that the worklog records. A token's cannot pass for a user's, since no user's name has a space."""
        return self.user.name if self.user else f"token {self.token and self.token.name}"

    @property
    def tier(self) -> Tier:
        return self.user.tier if self.user else Tier.READER

    @property
    def deciding_tier(self) -> Tier | None:
        """The tier to decide with. None for an admin, who decides with whichever tier the operation grants."""
        return None if self.admin else self.tier

    @property
    def agent_token(self) -> Token | None:
        return self.token if self.token and self.token.scope == "agent" else None

    def require_admin(self) -> None:
        """Raise Forbidden unless the principal is an admin."""
        if not self.admin:
            raise Forbidden("Only an admin may do this.")

    def require_user(self) -> User:
        """Return the principal's user. Raises Forbidden for an agent's or the metrics' token."""
        if self.user is None:
            raise Forbidden("This needs a user. An agent's token only starts and reads its own runs.")
        return self.user

    def require_user_or_agent(self) -> None:
        """Raise Forbidden for the metrics' token, which has nothing to do with runs."""
        if not (self.user or self.agent_token):
            raise Forbidden("This token only reads the metrics.")

    def may_use(self, agent: str) -> bool:
        """Return whether the agent is open to the principal."""
        if self.user:
            return self.user.admin or agent in self.user.agents
        return self.token is not None and self.token.agent == agent

    def require_agent(self, agent: str) -> None:
        """Raise Forbidden unless the agent is open to the principal. The error does not say whether it exists."""
        if not self.may_use(agent):
            whose = "has not been opened to you. Ask an admin" if self.user else "is not this token's"
            raise Forbidden(f"The agent {agent!r} {whose}.")

    def _caller_of(self, state: RunState) -> Caller:
        """Return the run's caller, without a user or agent that was removed: a new one of that name is another."""
        if state.id in self.intact_runs:
            return state.start.caller
        return self.store.read(partial(removals.present_caller, state=state))

    def is_own_run(self, state: RunState) -> bool:
        """Return whether the run is the principal's. A token has the runs that it began, and those of its one user."""
        caller = state.start.caller
        if self.user:
            return caller.user == self.user.name and self._caller_of(state).user is not None
        if (token := self.agent_token) is None:
            return False
        if caller.token == token.id:
            return True
        is_theirs = bool(token.user) and (caller.agent, caller.user) == (token.agent, token.user)
        return is_theirs and self._caller_of(state) == caller

    def may_read(self, state: RunState) -> bool:
        """Return whether the principal may read the whole run."""
        return self.admin or self.is_own_run(state)

    def has_agent_of(self, state: RunState) -> bool:
        """Return whether the run's agent is open to this user. A call that no agent made is for admins."""
        if self.user is None or self.admin:
            return self.admin
        return state.start.caller.agent in self.user.agents and self._caller_of(state).agent is not None

    def may_decide(self, state: RunState, call: CallState) -> bool:
        """Return whether the principal may decide the call's latest wait.

        A question or an external call is for the run's own user and the agent's operators. An external result is
        the tool's own word, so it also takes a tier that may call the tool.
        """
        if call.status is CallStatus.UNKNOWN or call.uncertain:
            return self.may_settle(state, call)
        waits_for = call.wait.kind if call.wait else Wait.APPROVAL
        if waits_for is not Wait.QUESTION and not self._is_granted(call.wait):
            return False
        if waits_for in (Wait.QUESTION, Wait.EXTERNAL):
            return self.may_read(state) or (self.tier is Tier.OPERATOR and self.has_agent_of(state))
        return self.has_agent_of(state)

    def may_settle(self, state: RunState, call: CallState) -> bool:
        """Return whether the principal may settle the call's unknown outcome. That takes the right to approve it."""
        return self._is_granted(call.approval_request) and self.has_agent_of(state)

    def _is_granted(self, wait: CallWait | None) -> bool:
        grants = wait.grants if wait and wait.grants else (Tier.OPERATOR,)
        return self.user is not None and (self.admin or self.user.tier in grants)

    def is_awaited(self, state: RunState, call: CallState) -> bool:
        """Return whether the call waits for the principal now, and so belongs in their inbox."""
        waits = call.status is CallStatus.UNKNOWN or (call.waits_for not in (None, Wait.AGENT) and not call.expired)
        if call.uncertain and call.ended:
            waits = now() < call.ended.at + UNCERTAIN_MS  # for as long as it holds equal calls back
        return waits and not call.damaged and self.may_decide(state, call)

    def may_follow(self, state: RunState, call: CallState) -> bool:
        """Return whether the principal may see what became of a call: their own, or one put to people like them."""
        if self.may_read(state) or (call.wait and self.may_decide(state, call)):
            return True
        return bool(call.approval_request or call.decided or call.was_lost or call.uncertain) and self.may_settle(
            state, call
        )

    def visible_run(self, run: Run) -> Run:
        """Return the run as the principal may see it. An error that may name the deployment's insides is for admins."""
        if self.admin:
            return run
        return replace(
            run,
            error=run.error and run.public_error,
            calls=[self.visible_call(call) for call in run.calls],
            pending=[self.visible_call(call) for call in run.pending],
            unknown=[self.visible_call(call) for call in run.unknown],
        )

    def visible_call(self, call: Call) -> Call:
        """Return the call as the principal may see it. Only admins see `error` and `audit`; all see the rest."""
        return call if self.admin else replace(call, error=None, audit=None)

    def visible_event(self, entry: Entry) -> JsonObject:
        """Return the event as the principal may see it."""
        event = entry.to_json()
        if data := event["data"]:
            shown = _PUBLIC_EVENT_FIELDS.get(entry.type, "").split()
            event["data"] = data if self.admin else {key: value for key, value in data.items() if key in shown}
            if entry.type == "run_moved" and data.get("error") and not (self.admin or data.get("public")):
                event["data"]["error"] = PRIVATE_ERROR
        return event
