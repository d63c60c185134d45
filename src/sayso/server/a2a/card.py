"""An agent's card, which describes the agent to A2A clients."""

from importlib.metadata import version

from a2a import types

from sayso.agent import Agent

VERSION = version("sayso")
TEXT, DATA = "text/plain", "application/json"


def card_of(agent: Agent, url: str) -> types.AgentCard:
    """Return the agent's card, which leaves out its instructions and tools."""
    description = agent.description or f"The agent {agent.name}."
    bearer = types.SecurityScheme(http_auth_security_scheme=types.HTTPAuthSecurityScheme(scheme="Bearer"))
    return types.AgentCard(
        name=agent.name,
        description=description,
        version=VERSION,
        supported_interfaces=[types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"token": bearer},
        security_requirements=[types.SecurityRequirement(schemes={"token": types.StringList()})],
        default_input_modes=[TEXT, DATA],
        default_output_modes=[TEXT],
        skills=[types.AgentSkill(id=agent.name, name=agent.name, description=description, tags=["sayso"])],
    )
