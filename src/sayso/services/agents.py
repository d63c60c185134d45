"""Listing, creating, changing and removing agents."""

import asyncio
from dataclasses import dataclass
from functools import partial

from sayso.agent import Agent
from sayso.core.errors import ConfigError, Conflict, Forbidden, NotFound
from sayso.core.json import JsonObject, plain
from sayso.core.secrets import require_unmasked
from sayso.core.values import Tier
from sayso.project import Project
from sayso.services import confinement
from sayso.services.principal import Principal
from sayso.store.repositories.versions import ABSENT, version_of


@dataclass(frozen=True, kw_only=True)
class AgentView:
    """An agent. Only admins get `instructions` and `owner`."""

    name: str
    declared: bool
    """True if the agent is in `sayso.toml`. Only its switches and settings can then be changed from elsewhere."""
    model: str | None = None
    description: str = ""
    instructions: str | None = None
    role: Tier | None = None
    tier_ceiling: Tier | None = None
    owner: str | None = None
    max_steps: int | None = None
    version: str | None = None
    """A stored agent's version. Send it as `If-Match` with a change."""


def find(project: Project, principal: Principal, name: str) -> Agent:
    """Return the agent of this name, if the principal may use it.

    Only at the command line does NotFound name the other agents. Elsewhere they may be closed to the principal.
    """
    principal.require_user_or_agent()
    principal.require_agent(name)
    try:
        return project.agents[name]
    except NotFound:
        if principal.at_command_line:
            raise
        raise NotFound(f"There is no agent {name[:64]!r}.") from None


async def afind(project: Project, principal: Principal, name: str) -> Agent:
    """`find`, without blocking the event loop while a stored agent is read across a network."""
    if name in project.agents.declared or project.runtime.store.is_embedded:
        return find(project, principal, name)
    return await asyncio.to_thread(find, project, principal, name)


async def find_for_token(project: Project, principal: Principal, name: str) -> Agent:
    """`afind`, for an agent's gateway and A2A endpoint, which are open only to that agent's own tokens."""
    if principal.agent_token is None:
        raise Forbidden(f"The agent {name!r} is not this token's.")
    return await afind(project, principal, name)


def get(project: Project, principal: Principal, name: str) -> AgentView:
    """Describe one agent."""
    is_declared = name in project.agents.declared
    version = None if is_declared else _version(project, name)  # first, so that it is never newer than the values
    agent = find(project, principal, name)
    return AgentView(
        name=name,
        declared=is_declared,
        model=agent.model if isinstance(agent.model, str | None) else agent.model.name,
        description=agent.description,
        instructions=project.runtime.store.secrets.scrub(agent.instructions) if principal.admin else None,
        role=Tier(agent.role),
        tier_ceiling=Tier(agent.tier_ceiling) if agent.tier_ceiling else None,
        owner=agent.owner if principal.admin else None,
        max_steps=agent.max_steps,
        version=version,
    )


def listing(project: Project, principal: Principal) -> list[AgentView]:
    """Describe the agents that are open to the principal, in order of name."""
    principal.require_user_or_agent()
    views = []
    for name in filter(principal.may_use, sorted(project.agents)):
        try:
            views.append(get(project, principal, name))
        except ConfigError as error:  # a stored agent can outlive a source or a plugin, and must not hide the others
            views.append(AgentView(name=name, declared=False, description=str(error) if principal.admin else ""))
        except NotFound:  # it was removed a moment ago
            continue
    return views


def origins(project: Project, principal: Principal) -> dict[str, str]:
    """Return where each agent's name is known from. Agents of an application's own code are known by their runs."""
    principal.require_admin()
    declared, stored = project.agents.declared, project.agents.stored
    return {
        name: "sayso.toml" if name in declared else "the store" if name in stored else "its runs"
        for name in project.agents.known_names()
    }


def create(project: Project, principal: Principal, name: str, values: JsonObject) -> AgentView:
    """Store a new agent. It has no tools until some are switched on."""
    principal.require_admin()
    if (name := name.strip()) in project.agents:
        raise Conflict(f"There is an agent {name!r} already.")
    return _save(project, principal, name, values, ABSENT)


def update(
    project: Project, principal: Principal, name: str, values: JsonObject, version: str | None = None
) -> AgentView:
    """Change the given keys of a stored agent. A value of None removes its key."""
    principal.require_admin()
    version = version or _version(project, name)  # so that a change made after this read is not overwritten
    if name not in project.agents:
        raise project.agents.not_found(name)
    return _save(project, principal, name, values, version)


def remove(project: Project, principal: Principal, name: str, version: str | None = None) -> None:
    """Remove an agent with its switches, settings, tokens and conversations, and cancel its open runs.

    The store changes in one transaction. After a crash, calling this again finishes the removal.
    """
    principal.require_admin()
    project.agents.remove(name, by=principal.name, version=version)


def _version(project: Project, name: str) -> str:
    return project.runtime.store.read(partial(version_of, kind="agent", names=[name]))


def _save(project: Project, principal: Principal, name: str, values: JsonObject, version: str) -> AgentView:
    stored = project.agents.stored.get(name, {})
    for key, value in values.items():
        if project.runtime.store.secrets.scrub(stored.get(key)) != stored.get(key):
            require_unmasked(f"The text of {key!r}", value)
    table = stored | plain(values)
    table["model"] = (table.get("model") or "").strip() or None
    if not principal.at_command_line:
        confinement.check_agent(project, values.keys(), table["model"], stored)
    table = {key: value for key, value in table.items() if value is not None}
    project.agents.save(name, table, by=principal.name, version=version)
    return get(project, principal, name)
