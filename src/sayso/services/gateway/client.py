"""Who calls through the gateway."""

from dataclasses import dataclass
from functools import cached_property

from sayso.agent import Agent
from sayso.core.conversation import Conversation
from sayso.core.errors import Forbidden
from sayso.core.json import JsonObject, fingerprint
from sayso.services.principal import Principal


@dataclass(frozen=True)
class GatewayClient:
    """A principal that calls one agent's tools. `over_http` and `over_stdio` make one."""

    agent: Agent
    principal: Principal
    token: str
    """The id to which limits, taint and deduplication belong."""
    user: str | None = None

    @classmethod
    def over_http(cls, agent: Agent, principal: Principal) -> "GatewayClient":
        """Return the client that holds one of the agent's tokens. Raises Forbidden for any other principal."""
        token = principal.agent_token
        if token is None or token.agent != agent.name:
            raise Forbidden(f"The agent {agent.name!r} is not this token's.")
        return cls(agent, principal, token.id, token.user)

    @classmethod
    def over_stdio(cls, agent: Agent, principal: Principal, user: str | None) -> "GatewayClient":
        """Return the client that an admin's own process is, which may name any user."""
        principal.require_admin()
        # The id is the same after a restart and for every user, so that neither sheds a taint or a limit.
        return cls(agent, principal, f"stdio:{agent.name}", user)

    @cached_property
    def conversation(self) -> Conversation:
        return Conversation.of_gateway(self.token, self.user)

    def request_hash(self, tool: str, arguments: JsonObject) -> str:
        """Return the hash that this client's identical requests share."""
        return fingerprint("gateway", self.agent.name, self.token, self.user, tool, arguments)
