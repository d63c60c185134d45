"""Agents, and which tools each has."""

from typing import Annotated

from pydantic import Field, StrictBool

from sayso.core.values import Tier
from sayso.server.api.basics import Admin, Body, Client, CurrentProject, Version, api_router
from sayso.services import agents, switches
from sayso.services.agents import AgentView
from sayso.services.switches import AgentTool

router = api_router("agents")


class AgentFields(Body):
    """The keys of an agent that the API sets. Addresses, keys, shields and sources belong in `sayso.toml`."""

    model: Annotated[str, Field(max_length=300)] | None = None
    """An agent with no model only offers its tools through the gateway."""
    description: Annotated[str, Field(max_length=1000)] = ""
    instructions: Annotated[str, Field(max_length=200_000)] = ""
    role: Tier = Tier.READER
    tier_ceiling: Tier | None = None
    owner: Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,128}$")] | None = None
    max_steps: Annotated[int, Field(ge=1, le=1000)] = 20


class NewAgent(AgentFields):
    name: str


class SwitchBody(Body):
    on: StrictBool


@router.get("/agents")
def list_agents(project: CurrentProject, principal: Client) -> list[AgentView]:
    """Lists the agents that are open to the caller."""
    return agents.listing(project, principal)


@router.get("/agents/{agent}")
def get_agent(project: CurrentProject, principal: Client, agent: str) -> AgentView:
    """Describes one agent."""
    return agents.get(project, principal, agent)


@router.post("/agents", status_code=201)
def create_agent(project: CurrentProject, principal: Admin, body: NewAgent) -> AgentView:
    """Stores a new agent. It has no tools until some are switched on."""
    return agents.create(project, principal, body.name, body.model_dump(exclude={"name"}))


@router.patch("/agents/{agent}")
def change_agent(
    project: CurrentProject, principal: Admin, agent: str, body: AgentFields, version: Version
) -> AgentView:
    """Changes the given fields of a stored agent. For an agent of `sayso.toml`, the answer is 409."""
    return agents.update(project, principal, agent, body.model_dump(exclude_unset=True), version)


@router.put("/agents/{agent}")
def replace_agent(
    project: CurrentProject, principal: Admin, agent: str, body: AgentFields, version: Version
) -> AgentView:
    """Replaces a stored agent's fields. Those that are left out get their defaults."""
    return agents.update(project, principal, agent, body.model_dump(), version)


@router.delete("/agents/{agent}", status_code=204)
def remove_agent(project: CurrentProject, principal: Admin, agent: str, version: Version) -> None:
    """Removes a stored agent with its switches, settings, tokens and conversations, and cancels its open runs."""
    agents.remove(project, principal, agent, version)


@router.get("/agents/{agent}/tools")
async def agent_tools(project: CurrentProject, principal: Admin, agent: str) -> list[AgentTool]:
    """Lists every tool of the project: whether the agent has it, and what policy says at the agent's role."""
    return await switches.list_for_agent(project, principal, agent)


@router.put("/agents/{agent}/tools/{tool:path}", status_code=204)
async def switch_tool(project: CurrentProject, principal: Admin, agent: str, tool: str, body: SwitchBody) -> None:
    """Turns a tool on or off for an agent. A switch that is set back to what `sayso.toml` says follows the file."""
    await switches.switch(project, principal, agent, tool, body.on)
