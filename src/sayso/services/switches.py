"""Switches: turning a tool on or off for one agent, over what the agent's declaration says."""

from dataclasses import dataclass, replace

from sayso.policy import Verdict
from sayso.project import Project
from sayso.runtime.profile import Profile, by_wire_name
from sayso.runtime.settings import Setting, describe
from sayso.services import agents
from sayso.services.principal import Principal
from sayso.services.settings import description_with_settings
from sayso.services.tool_info import ToolInfo, ToolView, verdict_for


@dataclass(frozen=True, kw_only=True)
class AgentTool:
    """A tool as one agent has it."""

    tool: ToolView
    on: bool
    overridden: bool
    """True if a switch contradicts the agent's declaration."""
    verdict: Verdict
    """What the agent's calls get while the tool is on."""
    settings: list[Setting]
    """The tool's settings as this agent gets them."""


async def list_for_agent(project: Project, principal: Principal, agent: str) -> list[AgentTool]:
    """List every tool of the project: whether the agent has it, and what policy says at the agent's role."""
    principal.require_admin()
    profile = (await agents.afind(project, principal, agent)).profile
    declared, toolbox = await _declared_tools(project, profile), await project.runtime.admin.atools()
    config = toolbox.config
    switches = config.switches.get(agent, {})
    return [
        AgentTool(
            tool=replace(
                ToolInfo.of(tool), description=description_with_settings(config, tool.operation, profile.owner, agent)
            ),
            on=(on := switches.get(name, name in declared)),
            overridden=on != (name in declared),
            verdict=verdict_for(tool, profile.tiers),
            settings=list(describe(config, tool.operation, profile.owner, agent)),
        )
        for name, tool in sorted(toolbox.tools.items())
    ]


async def switch(project: Project, principal: Principal, agent: str, tool: str, on: bool) -> None:
    """Turn a tool on or off for an agent. A switch that is set back to the declaration follows that again."""
    principal.require_admin()
    catalog, profile = project.runtime.catalog, (await agents.afind(project, principal, agent)).profile
    declared, operation = await _declared_tools(project, profile), await catalog.operation(tool)
    if on:
        toolbox = await catalog.toolbox(profile)
        switches = {**toolbox.config.switches.get(agent, {}), operation.full_name: False}
        others = (each.operation for name, each in toolbox.tools.items() if switches.get(name, True))
        by_wire_name([*others, operation])  # raises if a model would see two tools under one name
    override = None if on == (operation.full_name in declared) else on
    await project.runtime.admin.aswitch(agent, operation.full_name, override, by=principal.name)


async def _declared_tools(project: Project, profile: Profile) -> set[str]:
    without_switches = replace(profile, name=None)  # switches are stored under the agent's name
    return set((await project.runtime.catalog.toolbox(without_switches)).tools)
