"""The principal: who is behind a request or a command, and what they may see and decide."""

from dataclasses import dataclass, field, replace
from functools import partial

from sayso.core.calls import CallState
from sayso.core.errors import Forbidden
from sayso.core.events import PRIVATE_ERROR, WaitStarted
from sayso.core.json import JsonObject
from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.core.status import CallStatus, Wait
from sayso.core.values import Caller, Tier, now
from sayso.runtime.admin import system_user
from sayso.store import Store
from sayso.store.audit.entries import Entry
from sayso.store.repositories import removals
from sayso.store.repositories.tokens import Token
from sayso.store.repositories.users import User
from sayso.store.repositories.writes import UNCERTAIN_MS

_SHOWN = {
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
"""The fields of each event that others than admins see. One that is added later stays hidden until it is listed."""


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
    """Runs that were just read and had no removed user or agent. It spares a long listing one query for each."""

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
        """What the worklog records them as. No user's name has a space."""
        return self.user.name if self.user else f"token {self.token and self.token.name}"

    @property
    def tier(self) -> Tier:
        return self.user.tier if self.user else Tier.READER

    @property
    def deciding_tier(self) -> Tier | None:
        """An admin decides with whichever tier the operation grants."""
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
        if self.user:
            return self.user.admin or agent in self.user.agents
        return self.token is not None and self.token.agent == agent

    def require_agent(self, agent: str) -> None:
        """The answer is the same whether or not the agent exists."""
        if not self.may_use(agent):
            whose = "has not been opened to you. Ask an admin" if self.user else "is not this token's"
            raise Forbidden(f"The agent {agent!r} {whose}.")

    def _caller_of(self, state: RunState) -> Caller:
        """A run of a removed user or agent is not the run of whoever has that name now."""
        if state.id in self.intact_runs:
            return state.start.caller
        return self.store.read(partial(removals.present_caller, state=state))

    def owns(self, state: RunState) -> bool:
        """Whether the run is theirs. A token for one user has that user's runs, and any other only those it began."""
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
        return self.admin or self.owns(state)

    def has_agent_of(self, state: RunState) -> bool:
        """Whether the run's agent is open to this user. A call that no agent made is for admins."""
        if self.user is None or self.admin:
            return self.admin
        return state.start.caller.agent in self.user.agents and self._caller_of(state).agent is not None

    def may_decide(self, state: RunState, call: CallState) -> bool:
        """Whether the call's latest wait is one for them.

        A question or an external call is for the run's own user and the agent's operators. An external result is
        the tool's own word, so it also takes a tier that may call the tool.
        """
        if call.status is CallStatus.UNKNOWN or call.uncertain:
            return self.may_settle(state, call)
        waits_for = call.asked.waits_for if call.asked else Wait.APPROVAL
        if waits_for is not Wait.QUESTION and not self._is_granted(call.asked):
            return False
        if waits_for in (Wait.QUESTION, Wait.EXTERNAL):
            return self.may_read(state) or (self.tier is Tier.OPERATOR and self.has_agent_of(state))
        return self.has_agent_of(state)

    def may_settle(self, state: RunState, call: CallState) -> bool:
        """An unknown outcome is for those who could approve the call, whatever else it has waited for."""
        return self._is_granted(call.request) and self.has_agent_of(state)

    def _is_granted(self, asked: WaitStarted | None) -> bool:
        grants = asked.grants if asked and asked.grants else (Tier.OPERATOR,)
        return self.user is not None and (self.admin or self.user.tier in grants)

    def awaited_by(self, state: RunState, call: CallState) -> bool:
        """Whether the call belongs in their inbox now."""
        waits = call.status is CallStatus.UNKNOWN or (call.waits_for not in (None, Wait.AGENT) and not call.expired)
        if call.uncertain and call.ended:
            waits = now() < call.ended.at + UNCERTAIN_MS  # for as long as it holds equal calls back
        return waits and not call.damaged and self.may_decide(state, call)

    def call(self, call: Call) -> Call:
        """The call as they may see it: tracebacks and audit data are for admins."""
        return call if self.admin else replace(call, error=None, audit=None)

    def event(self, entry: Entry) -> JsonObject:
        """The event as they may see it."""
        event = entry.to_json()
        if data := event["data"]:
            shown = _SHOWN.get(entry.type, "").split()
            event["data"] = data if self.admin else {key: value for key, value in data.items() if key in shown}
            if entry.type == "run_moved" and data.get("error") and not (self.admin or data.get("public")):
                event["data"]["error"] = PRIVATE_ERROR
        return event
