"""Which tools a user may try. All but admins try them through an agent that is open to them."""

from contextlib import suppress

from sayso.agent import Agent
from sayso.core.errors import ConfigError, Forbidden, NotFound
from sayso.runtime.toolbox import Governed
from sayso.server.site import Site
from sayso.server.visitors import Visitor


async def _open_agents(site: Site, visitor: Visitor) -> dict[str, Agent]:
    agents = {}
    for name in visitor.user.agents if visitor.user else ():
        with suppress(NotFound, ConfigError):  # it lives in an application's code, or cannot be made just now
            agents[name] = await site.aagent(name)
    return agents


def _called_agent(site: Site, tool: Governed | None) -> str | None:
    """The agent that a tool hands its prompt to. To call such a tool is to chat with that agent."""
    if tool and site.project.kinds.get(tool.operation.source) == "agent":
        return str(site.project.tables["sources"][tool.operation.source]["agent"])
    return None


async def tools_by_agent(site: Site, visitor: Visitor) -> dict[str, list[Governed]]:
    """For each agent that is open to a user, its tools that their tier may call."""
    return {
        name: [
            tool
            for tool in await site.runtime.avisible_tools(agent, user=visitor.name, role=visitor.tier)
            if not (called := _called_agent(site, tool)) or visitor.may_use(called)
        ]
        for name, agent in (await _open_agents(site, visitor)).items()
    }


async def agents_with(site: Site, visitor: Visitor, tool: str) -> list[str]:
    """The names of the agents through which a user may call this `source.operation`."""
    by_agent = await tools_by_agent(site, visitor)
    return [name for name, tools in by_agent.items() if any(each.operation.full_name == tool for each in tools)]


async def agent_for(site: Site, visitor: Visitor, tool: str, named: str | None) -> Agent | None:
    """The agent to try a tool through: the one that was named, or else the user's only one that has the tool."""
    if visitor.admin:
        return await site.aagent(named) if named else None
    if named:
        visitor.require_agent(named)
    agents = {named: await site.aagent(named)} if named else await _open_agents(site, visitor)
    found = {name: (await site.runtime.catalog.toolbox(agent.profile)).find(tool) for name, agent in agents.items()}
    choices = [name for name in agents if named or found[name]]
    if not choices:
        raise Forbidden(f"No agent that is open to you has the tool {tool[:100]!r}. Ask an admin.")
    if len(choices) > 1:
        raise ConfigError(f"Say which `agent` to call the tool through: {', '.join(choices)}.")
    if called := _called_agent(site, found[choices[0]]):
        visitor.require_agent(called)
    return agents[choices[0]]
