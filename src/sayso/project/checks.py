"""What is wrong with a project that loads: all that shows only once its store is read and its sources are listed."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from importlib.util import find_spec

from sayso.agent import Agent
from sayso.agent.loop import resolve_tool_choice
from sayso.agent.options import validate_tool_choice
from sayso.core.errors import ConfigError, nearest
from sayso.core.extras import install_advice
from sayso.core.operation import Operation
from sayso.core.values import LenientEnum, Severity
from sayso.models.adapter import Adapter
from sayso.project.project import Project
from sayso.runtime import Profile, settings, unmatched_rules
from sayso.runtime.toolbox import OWN, Toolbox
from sayso.store.repositories import settings as stored_settings


class Level(LenientEnum):
    """An error is something that is meant to work and cannot. A warning may be as it is meant."""

    ERROR = "error"
    WARNING = "warning"


@dataclass(frozen=True)
class Problem:
    """One finding, with what to do about it."""

    level: Level
    text: str


async def check(project: Project) -> list[Problem]:
    """The project's problems, errors first. Every source is listed; no model is asked and no tool runs."""
    everything = await project.runtime.admin.atools()
    problems = [*_of_tools(everything), *_of_rules(everything), *_of_stored_values(project, everything)]
    if loss := await asyncio.to_thread(project.runtime.store.loss):
        text = (
            f"The store has lost commits, so nothing runs. {loss} If that is expected, run `sayso store acknowledge`."
        )
        problems.append(Problem(Level.ERROR, text))
    used: set[str] = set()
    for name in project.agents:
        try:
            agent = project.agents[name]
            toolbox = await project.runtime.catalog.inspect(agent.profile)
            used.update(tool.operation.full_name for tool in toolbox.visible_tools(agent.profile.tiers).tools)
            found = [problem async for problem in _of_agent(agent, toolbox, everything)]
        except ConfigError as error:
            found = [Problem(Level.ERROR, str(error))]
        problems += (Problem(each.level, f"Agent {name}: {each.text}") for each in found)
    for name, tool in everything.tools.items():
        if name not in used and (missing := _unmet_setting(everything, tool.operation, Profile())):
            problems.append(Problem(Level.WARNING, missing))
    return sorted(dict.fromkeys(problems), key=lambda problem: problem.level.rank)


def suggested_severity(operation: Operation) -> Severity | None:
    """What a remote tool's own hints make of it, if they say. As in MCP, a write is destructive unless it denies it."""
    reads, destroys = (operation.hints.get(hint) for hint in ("readOnlyHint", "destructiveHint"))
    if reads is True:
        return Severity.READ_ONLY
    if destroys is False:
        return Severity.MUTATING_RECOVERABLE
    return None if reads is None and destroys is None else Severity.DESTRUCTIVE


def classifying_command(operation: Operation) -> str:
    """The command that gives this one tool its suggested severity. A server chose the name, so it is quoted."""
    words = ["sayso", "tools", "set-operation"]
    named = [operation.source, operation.name]
    options = ["--severity", suggested_severity(operation) or "SEVERITY"]
    options += ["--match", "exact"] if set("*?") & set(operation.name) else []
    return shlex.join([*words, *options, "--", *named] if operation.name.startswith("-") else words + named + options)


def _of_tools(everything: Toolbox) -> Iterator[Problem]:
    for why in everything.down.values():
        yield Problem(Level.ERROR, why)
    for name, tool in everything.tools.items():
        if tool.held:
            yield Problem(Level.ERROR if tool.held.rule == "unmatched rule" else Level.WARNING, tool.held.reason)
        if tool.ruling.fault:
            yield Problem(Level.ERROR, tool.ruling.fault.reason)
        if tool.ruling.severity is None and not tool.operation.unusable:
            fix = classifying_command(tool.operation)
            yield Problem(Level.WARNING, f"{name} is unclassified, so it never runs. To classify it: {fix}")


def _of_rules(everything: Toolbox) -> Iterator[Problem]:
    for rule in everything.config.policy.unmatched(tool.operation for tool in everything.tools.values()):
        if rule.source not in everything.down:
            yield Problem(Level.WARNING, unmatched_rules.warning(rule, everything.tools))


def _of_stored_values(project: Project, everything: Toolbox) -> Iterator[Problem]:
    declared = {
        (tool.operation.source, cls.stored_name(), key)
        for tool in everything.tools.values()
        for cls in tool.operation.settings
        for key in cls.model_fields
    }
    for source, cls, key, owner, agent in project.runtime.store.read(stored_settings.ids):
        level = [word for option in (("--owner", owner), ("--agent", agent)) if option[1] for word in option]
        if (source, cls, key) not in declared and source not in everything.down:
            fix = shlex.join(map(str, ["sayso", "settings", "unset", source, key, *level]))
            yield Problem(
                Level.WARNING, f"No tool of {source} declares the stored setting {key!r}. To remove it: {fix}"
            )
        elif agent and agent not in project.agents:
            text = f"The setting {key!r} of {source} is stored for the agent {agent!r}, which is not in this project."
            yield Problem(Level.WARNING, text + nearest(agent, project.agents))


def _unmet_setting(toolbox: Toolbox, operation: Operation, profile: Profile) -> str | None:
    try:
        settings.resolve(toolbox.config, operation, profile.owner, profile.name)
    except ConfigError as error:
        return str(error) if operation.full_name in str(error) else f"{operation.full_name} cannot run. {error}"
    return None


async def _of_agent(agent: Agent, toolbox: Toolbox, everything: Toolbox) -> AsyncIterator[Problem]:
    profile = agent.profile
    visible_tools = toolbox.visible_tools(profile.tiers)
    for pattern in profile.tools:
        if isinstance(pattern, str) and (text := await _idle_pattern(agent, pattern, everything)):
            yield Problem(Level.WARNING, text)
    for tool in visible_tools.tools:
        if missing := _unmet_setting(toolbox, tool.operation, profile):
            yield Problem(Level.ERROR, missing)
    if agent.model is None:
        return
    try:
        model = agent.open_model(lambda _: "unrevealed")
        resolve_tool_choice(validate_tool_choice(agent.tool_choice), toolbox, visible_tools)
    except ConfigError as error:
        yield Problem(Level.ERROR, str(error))
        return
    for spec in visible_tools.specs:
        try:
            if hasattr(model, "check"):
                model.check(spec)
        except ConfigError as error:
            yield Problem(Level.ERROR, str(error))
    if unready := await _unready_model(agent, toolbox):
        yield Problem(Level.WARNING, unready)


async def _idle_pattern(agent: Agent, pattern: str, everything: Toolbox) -> str | None:
    """Why a pattern in the agent's `tools` gives it nothing, unless that is reported for the tools themselves."""
    matched = await agent.runtime.catalog.inspect(Profile(tools=(pattern,)))
    tools = [tool for tool in matched.tools.values() if tool.operation.source != OWN]
    if not tools:
        return (
            None if matched.down else f"{pattern!r} in its tools matches nothing.{nearest(pattern, everything.tools)}"
        )
    verdicts = [tool.ruling.authorize(agent.profile.tiers) for tool in tools if tool.ruling.grants]
    if verdicts and all(verdict.effect == "deny" for verdict in verdicts):
        return f"It may call nothing that {pattern!r} matches. {verdicts[0].reason}"
    return None


async def _unready_model(agent: Agent, toolbox: Toolbox) -> str | None:
    """What this environment lacks for asking the model. Only a command that does ask it needs that."""
    try:
        model = agent.open_model(toolbox.config.reveal)
        if model.name.startswith("local:") and not find_spec("xllamacpp"):
            return f"{model.name} needs Sayso's 'local' extra. {install_advice('local')}"
        if isinstance(model, Adapter) and type(model).connect is Adapter.connect:  # which contacts nobody
            await model.connect()
    except ConfigError as error:
        return str(error)
    return None
