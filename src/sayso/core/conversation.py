"""Where a call stands in a conversation, whichever program holds that conversation."""

from dataclasses import dataclass

from sayso.core.json import fingerprint
from sayso.core.values import Caller


@dataclass(frozen=True)
class Conversation:
    """The runs whose results one model reads: an agent's chat, a framework's thread, or a gateway client's calls."""

    id: str
    idle_ms: int | None = None
    """After this long without a run it starts afresh. For callers that never say when a conversation ends."""

    @classmethod
    def of_agent(cls, caller: Caller, key: str) -> "Conversation":
        """The conversation that `Agent.run(conversation=key)` continues."""
        return cls(fingerprint(caller.owner, caller.agent, caller.user, caller.user is None and caller.token, key))

    @classmethod
    def of_gateway(cls, token: str, user: str | None) -> "Conversation":
        """MCP does not show the client's conversation, so a token and its user stand in for it."""
        return cls(fingerprint("gateway", token, user), idle_ms=3_600_000)

    @classmethod
    def of_framework(cls, owner: str | None, thread: str) -> "Conversation":
        """Another framework's thread. Each owner has threads of their own."""
        return cls(thread if owner is None else fingerprint(owner, thread))


@dataclass(frozen=True)
class ModelTurn:
    """The reply of a model that a call came in. A call without one is a program's own."""

    message: str = ""
    """Identifies the user's latest message. Empty if the caller cannot see the user's messages."""
    reply: str = ""
    """Identifies the reply. Empty if the caller cannot see replies, so that each call counts as one."""
    unordered: bool = False
    """The caller runs a reply's calls side by side, so that none of them comes after another."""
