"""Which tools a user may try. All but admins try them through an agent that is open to them."""

from contextlib import suppress

from sayso.agent import Agent
from sayso.core.errors import ConfigError, Forbidden, NotFound
from sayso.runtime.toolbox import ResolvedTool
from sayso.server.app_state import AppState
from sayso.services.principal import Principal


async def _open_agents(app_state: AppState, principal: Principal) -> dict[str, Agent]:
    agents = {}
    for name in principal.user.agents if principal.user else ():
        with suppress(NotFound, ConfigError):  # it lives in an application's code, or cannot be made just now
            agents[name] = await app_state.aagent(name)
    return agents


def _called_agent(app_state: AppState, tool: ResolvedTool | None) -> str | None:
    """The agent that a tool hands its prompt to. To call such a tool is to chat with that agent."""
    if tool and app_state.project.kinds.get(tool.operation.source) == "agent":
        return str(app_state.project.tables["sources"][tool.operation.source]["agent"])
    return None


async def tools_by_agent(app_state: AppState, principal: Principal) -> dict[str, list[ResolvedTool]]:
    """For each agent that is open to a user, its tools that their tier may call."""
    return {
        name: [
            tool
            for tool in await app_state.runtime.avisible_tools(agent, user=principal.name, role=principal.tier)
            if not (called := _called_agent(app_state, tool)) or principal.may_use(called)
        ]
        for name, agent in (await _open_agents(app_state, principal)).items()
    }


async def agents_with(app_state: AppState, principal: Principal, tool: str) -> list[str]:
    """The names of the agents through which a user may call this `source.operation`."""
    by_agent = await tools_by_agent(app_state, principal)
    return [name for name, tools in by_agent.items() if any(each.operation.full_name == tool for each in tools)]


async def agent_for(app_state: AppState, principal: Principal, tool: str, named: str | None) -> Agent | None:
    """The agent to try a tool through: the one that was named, or else the user's only one that has the tool."""
    if principal.admin:
        return await app_state.aagent(named) if named else None
    if named:
        principal.require_agent(named)
    agents = {named: await app_state.aagent(named)} if named else await _open_agents(app_state, principal)
    found = {
        name: (await app_state.runtime.catalog.toolbox(agent.profile)).find(tool) for name, agent in agents.items()
    }
    choices = [name for name in agents if named or found[name]]
    if not choices:
        raise Forbidden(f"No agent that is open to you has the tool {tool[:100]!r}. Ask an admin.")
    if len(choices) > 1:
        raise ConfigError(f"Say which `agent` to call the tool through: {', '.join(choices)}.")
    if called := _called_agent(app_state, found[choices[0]]):
        principal.require_agent(called)
    return agents[choices[0]]
