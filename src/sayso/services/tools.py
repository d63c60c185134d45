"""Listing tools and calling one. A user who is no admin reaches tools only through the agents open to them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from sayso.agent import Agent
from sayso.core.errors import ConfigError, Forbidden, NotFound, nearest
from sayso.core.json import JsonObject
from sayso.core.operation import Invocation, Operation
from sayso.core.results import Call
from sayso.project import Project
from sayso.runtime.listing_wait import waiting_at_most
from sayso.runtime.toolbox import OWN, ResolvedTool
from sayso.services import agents
from sayso.services.principal import Principal
from sayso.services.tool_info import ToolInfo
from sayso.tools import foreign_parser

LONGEST_NAME = 300


@dataclass(frozen=True)
class ToolListing:
    tools: list[ToolInfo]
    """In order of source and name."""
    down: Mapping[str, str]
    """Why a source's tools are left out, by the source's name. Only admins are told."""


async def listing(
    project: Project, principal: Principal, *, source: str | None = None, agent: str | None = None
) -> ToolListing:
    """List the tools that the principal may see, perhaps only those of one source or one agent.

    An admin sees every tool. Another user sees the tools that their tier may call through an agent open to them.
    """
    principal.require_user()
    runtime = project.runtime
    if not principal.admin:
        by_agent = await _callable_by_agent(project, principal)
        found = (tool for name, tools in by_agent.items() if agent in (None, name) for tool in tools)
        return ToolListing(_described(found, source), {})
    if agent is None:
        toolbox = await runtime.admin.atools(source or "*")
        return ToolListing(_described(toolbox.tools.values(), source), toolbox.down)
    if source is not None and source not in runtime.catalog.names:
        raise NotFound(f"There is no source {source!r}.{nearest(source, runtime.catalog.names)}")
    toolbox = await runtime.catalog.inspect((await agents.afind(project, principal, agent)).profile)
    return ToolListing(_described(toolbox.tools.values(), source), toolbox.down)


def _described(tools: Iterable[ResolvedTool], source: str | None) -> list[ToolInfo]:
    by_name = {(tool.operation.source, tool.operation.name): tool for tool in tools if tool.operation.source != OWN}
    return [ToolInfo.of(by_name[name]) for name in sorted(by_name) if source in (None, "*", name[0])]


def local_names(project: Project, principal: Principal) -> list[str]:
    """Return the names of the tools that are known without asking a remote source."""
    principal.require_admin()
    return sorted(project.runtime.catalog.operations)


async def get(project: Project, principal: Principal, name: str) -> ToolInfo:
    """Describe the tool named `source.operation`."""
    principal.require_user()
    if (source := name.partition(".")[0]) in project.runtime.catalog.names:
        with waiting_at_most(None):  # a page does without the other sources, but not without this one
            await project.runtime.admin.atools(source)
    for tool in (await listing(project, principal)).tools:
        if tool.name == name:
            return tool
    raise NotFound(f"There is no tool {name[:100]!r} here. Its source may be down, or your tier may not call it.")


async def preview(project: Project, principal: Principal, source: str, name: str) -> ToolInfo:
    """Describe a tool that the source does not have, as its rules would treat it. This tries a glob on a name."""
    principal.require_admin()
    toolbox = await project.runtime.admin.atools(source)
    policy = toolbox.config.policy
    if not any(rule.matches(source, name) for rule in policy.rules):
        hint = toolbox.down.get(source) or nearest(name, (tool.operation.name for tool in toolbox.tools.values()))
        raise NotFound(f"The source {source} has no tool {name!r}, and no rule matches that name. {hint}")
    operation = Operation(source=source, name=name, description="", schema={}, parse=foreign_parser({}), run=_absent)
    return ToolInfo.of(ResolvedTool(operation, policy.ruling(operation), operation.spec))


async def _absent(_: Invocation) -> None:
    raise NotFound("A previewed tool does not exist, so it cannot be called.")


async def agents_to_call_through(project: Project, principal: Principal, tool: str) -> list[str]:
    """Return the names of the agents through which a user may call the tool. An admin may try any agent."""
    principal.require_user()
    if principal.admin:
        return sorted({*project.agents.declared, *(await project.runtime.catalog.config()).agents})
    by_agent = await _callable_by_agent(project, principal)
    return [name for name, tools in by_agent.items() if any(each.operation.full_name == tool for each in tools)]


async def call(
    project: Project,
    principal: Principal,
    tool: str,
    arguments: JsonObject | None,
    *,
    agent: str | None = None,
    key: str | None = None,
    role: str | None = None,
    user: str | None = None,
) -> Call:
    """Call a tool through the pipeline. A refusal by policy is the call's status, not an exception.

    The person at the command line chooses the `role` and the `user`, and resumes a call that waits. Anyone else calls
    as themselves at their own tier, and a server or worker resumes the call once it is decided.
    """
    principal.require_user()
    if not 0 < len(tool) <= LONGEST_NAME:
        raise NotFound(f"A tool's name has 1 to {LONGEST_NAME} characters.")
    if not principal.at_command_line:
        if role or user:
            raise Forbidden("Only the command line calls a tool for another user, or at another tier.")
        role, user = principal.tier, principal.name
    made = await project.runtime.acall(
        tool,
        arguments,
        agent=await _agent_for(project, principal, tool, agent),
        role=role,
        user=user,
        key=key,
        by=principal.name if principal.at_command_line else None,
        background=not principal.at_command_line,
    )
    return principal.visible_call(made)


async def _open_agents(project: Project, principal: Principal) -> dict[str, Agent]:
    found = {}
    for name in principal.require_user().agents:
        with suppress(NotFound, ConfigError):  # the agent lives in an application's code, or cannot be built now
            found[name] = await agents.afind(project, principal, name)
    return found


def _delegate_of(project: Project, tool: ResolvedTool | None) -> str | None:
    """Return the agent that a tool hands its prompt to. Calling such a tool amounts to chatting with that agent."""
    if tool and project.kinds.get(tool.operation.source) == "agent":
        return str(project.tables["sources"][tool.operation.source]["agent"])
    return None


async def _callable_by_agent(project: Project, principal: Principal) -> dict[str, list[ResolvedTool]]:
    """For each agent that is open to a user, return its tools that the user's tier may call."""
    return {
        name: [
            tool
            for tool in await project.runtime.avisible_tools(agent, user=principal.name, role=principal.tier)
            if not (delegate := _delegate_of(project, tool)) or principal.may_use(delegate)
        ]
        for name, agent in (await _open_agents(project, principal)).items()
    }


async def _agent_for(project: Project, principal: Principal, tool: str, named: str | None) -> Agent | None:
    """Return the agent to call a tool through: the named one, or else the user's only agent that has the tool."""
    if principal.admin:
        return await agents.afind(project, principal, named) if named else None
    candidates = (
        {named: await agents.afind(project, principal, named)} if named else await _open_agents(project, principal)
    )
    catalog = project.runtime.catalog
    found = {name: (await catalog.toolbox(agent.profile)).find(tool) for name, agent in candidates.items()}
    choices = [name for name in candidates if named or found[name]]
    if not choices:
        raise Forbidden(f"No agent that is open to you has the tool {tool[:100]!r}. Ask an admin.")
    if len(choices) > 1:
        raise ConfigError(f"Say which `agent` to call the tool through: {', '.join(choices)}.")
    if delegate := _delegate_of(project, found[choices[0]]):
        principal.require_agent(delegate)
    return candidates[choices[0]]
