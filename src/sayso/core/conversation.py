"""Identifying a call's conversation and the reply that it came in, whichever program holds the conversation."""

from dataclasses import dataclass

from sayso.core.json import fingerprint
from sayso.core.values import Caller


@dataclass(frozen=True)
class Conversation:
    """The runs whose results one model reads: an agent's chat, a framework's thread, or a gateway client's calls."""

    id: str
    idle_ms: int | None = None
    """The conversation restarts after this long without a run. For callers that never say when it ends."""

    @classmethod
    def of_agent(cls, caller: Caller, key: str) -> "Conversation":
        """Return the conversation that `Agent.run(conversation=key)` continues."""
        return cls(fingerprint(caller.owner, caller.agent, caller.user, caller.user is None and caller.token, key))

    @classmethod
    def of_gateway(cls, token: str, user: str | None) -> "Conversation":
        """Return a gateway client's conversation. MCP shows none, so the token and its user stand in for it."""
        return cls(fingerprint("gateway", token, user), idle_ms=3_600_000)

    @classmethod
    def of_framework(cls, owner: str | None, thread: str) -> "Conversation":
        """Return the conversation for another framework's thread. Owners never share a thread."""
        return cls(thread if owner is None else fingerprint(owner, thread))


@dataclass(frozen=True)
class ReplyRef:
    """Identifies the model's reply that a call came in. A call that a program makes by itself has none."""

    message: str = ""
    """Identifies the user's latest message. Empty if the caller cannot see the user's messages."""
    reply: str = ""
    """Identifies the reply. Empty if the caller cannot see replies, so that each call counts as one."""
    unordered: bool = False
    """The caller runs a reply's calls concurrently, so they have no order."""
