"""Agents, and which tools each has."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

from pydantic import Field, StrictBool

from sayso.core.errors import ConfigError, Conflict
from sayso.core.json import JsonObject, plain
from sayso.core.secrets import require_unmasked
from sayso.core.values import Tier
from sayso.runtime.profile import by_wire_name
from sayso.runtime.settings import Setting, describe
from sayso.server.api.basics import Admin, Body, Client, CurrentAppState, Version, api_router
from sayso.server.api.settings import description_for
from sayso.server.api.tools import Outlook, ToolView
from sayso.server.app_state import AppState
from sayso.server.confinement import check_model
from sayso.services.principal import Principal
from sayso.store.repositories.versions import ABSENT, version_of

router = api_router("agents")


class AgentFields(Body):
    """All that HTTP may say of an agent. Addresses, keys, shields and sources belong in `sayso.toml`."""

    model: Annotated[str, Field(max_length=300)] | None = None
    """None makes a profile for the gateway."""
    description: Annotated[str, Field(max_length=1000)] = ""
    instructions: Annotated[str, Field(max_length=200_000)] = ""
    role: Tier = Tier.READER
    tier_ceiling: Tier | None = None
    owner: Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,128}$")] | None = None
    max_steps: Annotated[int, Field(ge=1, le=1000)] = 20


class NewAgent(AgentFields):
    name: str


class Switch(Body):
    on: StrictBool


@dataclass(frozen=True, kw_only=True)
class AgentView:
    """An agent. Only admins get `instructions` and `owner`."""

    name: str
    declared: bool
    """It is in `sayso.toml`, and only its tools' switches can be changed here."""
    model: str | None = None
    description: str = ""
    instructions: str | None = None
    role: Tier | None = None
    tier_ceiling: Tier | None = None
    owner: str | None = None
    max_steps: int | None = None
    version: str | None = None
    """Of a stored agent. Send it as `If-Match` with a change."""


@dataclass(frozen=True, kw_only=True)
class AgentTool:
    """A tool as one agent has it. `verdict` is what its calls meet while it is on."""

    tool: ToolView
    on: bool
    overridden: bool
    """Its switch says otherwise than the agent's declaration."""
    verdict: Outlook
    settings: list[Setting]
    """As they stand for this agent."""


def _version(app_state: AppState, name: str) -> str:
    return app_state.store.read(partial(version_of, kind="agent", names=[name]))


def _view(app_state: AppState, principal: Principal, name: str) -> AgentView:
    version = None if name in app_state.project.agents.declared else _version(app_state, name)
    agent = app_state.agent(name)
    return AgentView(
        name=name,
        declared=name in app_state.project.agents.declared,
        model=agent.model if isinstance(agent.model, str | None) else agent.model.name,
        description=agent.description,
        instructions=app_state.store.secrets.scrub(agent.instructions) if principal.admin else None,
        role=Tier(agent.role),
        tier_ceiling=Tier(agent.tier_ceiling) if agent.tier_ceiling else None,
        owner=agent.owner if principal.admin else None,
        max_steps=agent.max_steps,
        version=version,
    )


@router.get("/agents")
def list_agents(app_state: CurrentAppState, principal: Client) -> list[AgentView]:
    """The agents that are open to the caller."""
    views = []
    for name in filter(principal.may_use, sorted(app_state.project.agents)):
        try:
            views.append(_view(app_state, principal, name))
        except ConfigError as error:  # a stored agent can outlive a source or a plugin, and must not hide the others
            views.append(AgentView(name=name, declared=False, description=str(error) if principal.admin else ""))
    return views


@router.get("/agents/{agent}")
def get_agent(app_state: CurrentAppState, principal: Client, agent: str) -> AgentView:
    """One agent."""
    principal.require_agent(agent)
    return _view(app_state, principal, agent)


def _save(app_state: AppState, principal: Principal, name: str, values: JsonObject, version: str | None) -> AgentView:
    """Stores these values over the agent's others."""
    version = version or _version(app_state, name)  # so that nothing is lost between this read and the write
    stored = app_state.project.agents.stored.get(name, {})
    for key, value in values.items():
        if app_state.store.secrets.scrub(stored.get(key)) != stored.get(key):
            require_unmasked(f"The text of {key!r}", value)
    table = stored | plain(values)
    table["model"] = (table.get("model") or "").strip() or None
    check_model(app_state.project, table["model"], stored)
    table = {key: value for key, value in table.items() if value is not None}
    app_state.project.agents.save(name, table, by=principal.name, version=version)
    return _view(app_state, principal, name)


def _require_agent(app_state: AppState, name: str) -> None:
    if name not in app_state.project.agents:
        app_state.project.agents[name]  # which raises, with the nearest name


@router.post("/agents", status_code=201)
def create_agent(app_state: CurrentAppState, principal: Admin, body: NewAgent) -> AgentView:
    """Stores a new agent. It has no tools until some are switched on."""
    if (name := body.name.strip()) in app_state.project.agents:
        raise Conflict(f"There is an agent {name!r} already.")
    return _save(app_state, principal, name, body.model_dump(exclude={"name"}), ABSENT)


@router.patch("/agents/{agent}")
def change_agent(
    app_state: CurrentAppState, principal: Admin, agent: str, body: AgentFields, version: Version
) -> AgentView:
    """Changes the fields that are given of a stored agent. One from `sayso.toml` gets 409."""
    _require_agent(app_state, agent)
    return _save(app_state, principal, agent, body.model_dump(exclude_unset=True), version)


@router.put("/agents/{agent}")
def replace_agent(
    app_state: CurrentAppState, principal: Admin, agent: str, body: AgentFields, version: Version
) -> AgentView:
    """Replaces a stored agent's fields: those that are left out get their defaults."""
    _require_agent(app_state, agent)
    return _save(app_state, principal, agent, body.model_dump(), version)


@router.delete("/agents/{agent}", status_code=204)
def remove_agent(app_state: CurrentAppState, principal: Admin, agent: str, version: Version) -> None:
    """Removes a stored agent with its switches, settings, tokens and conversations, and cancels its open runs."""
    app_state.project.agents.remove(agent, by=principal.name, version=version)


async def _declared_tools(app_state: AppState, agent: str) -> set[str]:
    profile = (await app_state.aagent(agent)).profile
    return set((await app_state.runtime.catalog.toolbox(replace(profile, name=None))).tools)  # no name, so no switches


@router.get("/agents/{agent}/tools")
async def agent_tools(app_state: CurrentAppState, principal: Admin, agent: str) -> list[AgentTool]:
    """Every tool of the project: whether the agent has it, and what policy says at the agent's role."""
    declared, everything = await _declared_tools(app_state, agent), await app_state.runtime.admin.atools()
    config, profile = everything.config, (await app_state.aagent(agent)).profile
    switches = config.switches.get(agent, {})
    return [
        AgentTool(
            tool=replace(ToolView.of(tool), description=description_for(config, tool.operation, profile.owner, agent)),
            on=(on := switches.get(name, name in declared)),
            overridden=on != (name in declared),
            verdict=Outlook.of(tool, profile.tiers),
            settings=list(describe(config, tool.operation, profile.owner, agent)),
        )
        for name, tool in sorted(everything.tools.items())
    ]


@router.put("/agents/{agent}/tools/{tool:path}", status_code=204)
async def switch_tool(app_state: CurrentAppState, principal: Admin, agent: str, tool: str, body: Switch) -> None:
    """Turns a tool on or off for an agent. Set back to what `sayso.toml` says, it follows the file again."""
    declared, operation = await _declared_tools(app_state, agent), await app_state.runtime.catalog.operation(tool)
    if body.on:
        toolbox = await app_state.runtime.catalog.toolbox((await app_state.aagent(agent)).profile)
        switches = {**toolbox.config.switches.get(agent, {}), operation.full_name: False}
        by_wire_name([*(each.operation for name, each in toolbox.tools.items() if switches.get(name, True)), operation])
    override = None if body.on == (operation.full_name in declared) else body.on
    await app_state.runtime.admin.aswitch(agent, operation.full_name, override, by=principal.name)
