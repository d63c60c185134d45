"""`sayso check`: the problems of a project that show only once its store is read and its sources are listed."""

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


class ProblemLevel(LenientEnum):
    """An error is something that should work and cannot. A warning is something that may be intended."""

    ERROR = "error"
    WARNING = "warning"


@dataclass(frozen=True)
class Problem:
    """One problem. The text says what is wrong, and what to do about it."""

    level: ProblemLevel
    text: str


async def check(project: Project) -> list[Problem]:
    """Returns the project's problems, errors first. It lists every source, but asks no model and runs no tool."""
    all_tools = await project.runtime.admin.atools()
    problems = [*_tool_problems(all_tools), *_rule_problems(all_tools), *_stored_setting_problems(project, all_tools)]
    if loss := await asyncio.to_thread(project.runtime.store.loss):
        text = (
            f"The store has lost commits, so nothing runs. {loss} If that is expected, run `sayso store acknowledge`."
        )
        problems.append(Problem(ProblemLevel.ERROR, text))
    used: set[str] = set()
    for name in project.agents:
        try:
            agent = project.agents[name]
            toolbox = await project.runtime.catalog.inspect(agent.profile)
            used.update(tool.operation.full_name for tool in toolbox.visible_tools(agent.profile.tiers).tools)
            found = [problem async for problem in _agent_problems(agent, toolbox, all_tools)]
        except ConfigError as error:
            found = [Problem(ProblemLevel.ERROR, str(error))]
        problems += (Problem(each.level, f"Agent {name}: {each.text}") for each in found)
    for name, tool in all_tools.tools.items():
        if name not in used and (missing := _setting_problem(all_tools, tool.operation, Profile())):
            problems.append(Problem(ProblemLevel.WARNING, missing))
    return sorted(dict.fromkeys(problems), key=lambda problem: problem.level.rank)


def suggested_severity(operation: Operation) -> Severity | None:
    """Returns the severity that a remote tool's hints suggest, or None if it has no such hints.

    As in MCP, a write counts as destructive unless its hints say that it is not.
    """
    reads, destroys = (operation.hints.get(hint) for hint in ("readOnlyHint", "destructiveHint"))
    if reads is True:
        return Severity.READ_ONLY
    if destroys is False:
        return Severity.MUTATING_RECOVERABLE
    return None if reads is None and destroys is None else Severity.DESTRUCTIVE


def classifying_command(operation: Operation) -> str:
    """Returns the command that gives this tool its suggested severity. A server chose the name, so it is quoted."""
    words = ["sayso", "tools", "set-operation"]
    named = [operation.source, operation.name]
    options = ["--severity", suggested_severity(operation) or "SEVERITY"]
    options += ["--match", "exact"] if set("*?") & set(operation.name) else []
    return shlex.join([*words, *options, "--", *named] if operation.name.startswith("-") else words + named + options)


def _tool_problems(all_tools: Toolbox) -> Iterator[Problem]:
    for cause in all_tools.down.values():
        yield Problem(ProblemLevel.ERROR, cause)
    for name, tool in all_tools.tools.items():
        if tool.held:
            yield Problem(
                ProblemLevel.ERROR if tool.held.rule == "unmatched rule" else ProblemLevel.WARNING, tool.held.reason
            )
        if tool.ruling.fault:
            yield Problem(ProblemLevel.ERROR, tool.ruling.fault.reason)
        if tool.ruling.severity is None and not tool.operation.unusable:
            fix = classifying_command(tool.operation)
            yield Problem(ProblemLevel.WARNING, f"{name} is unclassified, so it never runs. To classify it: {fix}")


def _rule_problems(all_tools: Toolbox) -> Iterator[Problem]:
    for rule in all_tools.config.policy.unmatched(tool.operation for tool in all_tools.tools.values()):
        if rule.source not in all_tools.down:
            yield Problem(ProblemLevel.WARNING, unmatched_rules.warning(rule, all_tools.tools))


def _stored_setting_problems(project: Project, all_tools: Toolbox) -> Iterator[Problem]:
    declared = {
        (tool.operation.source, cls.stored_name(), key)
        for tool in all_tools.tools.values()
        for cls in tool.operation.settings
        for key in cls.model_fields
    }
    for source, cls, key, owner, agent in project.runtime.store.read(stored_settings.ids):
        level = [word for option in (("--owner", owner), ("--agent", agent)) if option[1] for word in option]
        if (source, cls, key) not in declared and source not in all_tools.down:
            fix = shlex.join(map(str, ["sayso", "settings", "unset", source, key, *level]))
            yield Problem(
                ProblemLevel.WARNING, f"No tool of {source} declares the stored setting {key!r}. To remove it: {fix}"
            )
        elif agent and agent not in project.agents:
            text = f"The setting {key!r} of {source} is stored for the agent {agent!r}, which is not in this project."
            yield Problem(ProblemLevel.WARNING, text + nearest(agent, project.agents))


def _setting_problem(toolbox: Toolbox, operation: Operation, profile: Profile) -> str | None:
    """Returns why the tool's settings keep it from running for this profile, or None if they do not."""
    try:
        settings.resolve(toolbox.config, operation, profile.owner, profile.name)
    except ConfigError as error:
        return str(error) if operation.full_name in str(error) else f"{operation.full_name} cannot run. {error}"
    return None


async def _agent_problems(agent: Agent, toolbox: Toolbox, all_tools: Toolbox) -> AsyncIterator[Problem]:
    profile = agent.profile
    visible_tools = toolbox.visible_tools(profile.tiers)
    for pattern in profile.tools:
        if isinstance(pattern, str) and (text := await _pattern_problem(agent, pattern, all_tools)):
            yield Problem(ProblemLevel.WARNING, text)
    for tool in visible_tools.tools:
        if missing := _setting_problem(toolbox, tool.operation, profile):
            yield Problem(ProblemLevel.ERROR, missing)
    if agent.model is None:
        return
    try:
        model = agent.open_model(lambda _: "unrevealed")
        resolve_tool_choice(validate_tool_choice(agent.tool_choice), toolbox, visible_tools)
    except ConfigError as error:
        yield Problem(ProblemLevel.ERROR, str(error))
        return
    for spec in visible_tools.specs:
        try:
            if hasattr(model, "check"):
                model.check(spec)
        except ConfigError as error:
            yield Problem(ProblemLevel.ERROR, str(error))
    if lacking := await _model_problem(agent, toolbox):
        yield Problem(ProblemLevel.WARNING, lacking)


async def _pattern_problem(agent: Agent, pattern: str, all_tools: Toolbox) -> str | None:
    """Returns why a pattern in the agent's `tools` gives it no tool, unless another check reports that."""
    matched = await agent.runtime.catalog.inspect(Profile(tools=(pattern,)))
    tools = [tool for tool in matched.tools.values() if tool.operation.source != OWN]
    if not tools:
        return None if matched.down else f"{pattern!r} in its tools matches nothing.{nearest(pattern, all_tools.tools)}"
    verdicts = [tool.ruling.authorize(agent.profile.tiers) for tool in tools if tool.ruling.grants]
    if verdicts and all(verdict.effect == "deny" for verdict in verdicts):
        return f"It may call nothing that {pattern!r} matches. {verdicts[0].reason}"
    return None


async def _model_problem(agent: Agent, toolbox: Toolbox) -> str | None:
    """Returns what this environment lacks to use the agent's model, such as a key or an extra.

    That is only a warning, because most commands never ask the model.
    """
    try:
        model = agent.open_model(toolbox.config.reveal)
        if model.name.startswith("local:") and not find_spec("xllamacpp"):
            return f"{model.name} needs Sayso's 'local' extra. {install_advice('local')}"
        if isinstance(model, Adapter) and type(model).connect is Adapter.connect:  # this one only reads settings
            await model.connect()
    except ConfigError as error:
        return str(error)
    return None
