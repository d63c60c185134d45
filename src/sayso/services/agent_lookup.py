"""Finding an agent that a principal may use."""

import asyncio

from sayso.agent import Agent
from sayso.core.errors import Forbidden, NotFound
from sayso.project import Project
from sayso.services.principal import Principal


def usable_agent(project: Project, principal: Principal, name: str) -> Agent:
    """Return an agent by name. Raises Forbidden if it is not open to the principal, and otherwise NotFound."""
    principal.require_user_or_agent()
    principal.require_agent(name)
    try:
        return project.agents[name]
    except NotFound:
        if principal.at_command_line:
            raise
        # The project's own error names the other agents, which may not be open to the principal.
        raise NotFound(f"There is no agent {name[:64]!r}.") from None


async def ausable_agent(project: Project, principal: Principal, name: str) -> Agent:
    """Do what `usable_agent` does, on an event loop. A stored agent may have to be read across a network."""
    if name in project.agents.declared or project.runtime.store.is_embedded:
        return usable_agent(project, principal, name)
    return await asyncio.to_thread(usable_agent, project, principal, name)


async def agent_of_token(project: Project, principal: Principal, name: str) -> Agent:
    """Return an agent for its gateway or A2A endpoint, which are open only to that agent's own tokens."""
    if principal.agent_token is None:
        raise Forbidden(f"The agent {name!r} is not this token's.")
    return await ausable_agent(project, principal, name)
