"""`sayso settings`."""

import re
from dataclasses import fields
from typing import Annotated

import typer

from sayso.cli.console import AsJson, done, emit, interactive, note, open_project, principal_for, read_secret, table
from sayso.cli.options import ToolName, named
from sayso.cli.prompts import read
from sayso.cli.text import literal
from sayso.cli.views import level
from sayso.core.errors import ConfigError, nearest
from sayso.core.threads import block
from sayso.project import Project
from sayso.runtime.settings import Setting
from sayso.services import settings
from sayso.services.settings import SettingView

app = typer.Typer()
Key = Annotated[str, typer.Argument(metavar="KEY", help="The setting's name.")]
Owner = Annotated[str | None, named("O", "At the level of this owner's agents.")]
Agent = Annotated[str | None, named("A", "At the level of this agent.")]

_REFERENCE = re.compile(r"""\s*\{\s*"?(secret|env)"?\s*[=:]\s*["']?([\w.-]+)["']?\s*\}\s*""")


@app.command("set", context_settings={"ignore_unknown_options": True})  # so that -5 is a value
def set_setting(
    tool: ToolName,
    key: Key,
    value: Annotated[str | None, typer.Argument(metavar="VALUE", help="Such as yes, 12, or a,b for a list.")] = None,
    secret: Annotated[str | None, named("NAME", "Refer to this secret, in place of a value.")] = None,
    env: Annotated[str | None, named("NAME", "Refer to this environment variable, in place of a value.")] = None,
    owner: Owner = None,
    agent: Agent = None,
    as_json: AsJson = False,
) -> None:
    """Store a setting: for everyone, for an owner, or for an agent.

    With no VALUE, it comes from a prompt, or else from standard input. Give secrets that way.
    """
    if value and value.startswith("--"):
        raise ConfigError(f"There is no option {value.partition('=')[0]}. Give such a value on standard input.")
    references = [{kind: name} for kind, name in (("secret", secret), ("env", env)) if name]
    if len(references) + (value is not None) > 1:
        raise ConfigError("Give only one of VALUE, --secret and --env.")
    if found := _REFERENCE.fullmatch(value or ""):
        references.append({found[1]: found[2]})
    with open_project() as project:
        principal = principal_for(project.runtime)
        declared = _one(block(settings.get(project, principal, tool, owner=owner, agent=agent)), tool, key)
        if value is None and not references and not (value := _asked_for(declared)):
            raise ConfigError(f"No value was given for {key}.")
        values = {key: references[0] if references else value}
        stored = _one(block(settings.update(project, principal, tool, values, owner=owner, agent=agent)), tool, key)
        _note_unknown_agent(project, agent)
    if stored.overridden_for:
        note(f"This does not reach those with a value of their own: {', '.join(map(str, stored.overridden_for))}.")
    done(as_json, _as_json(stored), f"Set {key} of {tool} to {_shown(stored)}, {level(owner, agent)}.")


@app.command()
def get(
    tool: ToolName,
    key: Annotated[str | None, typer.Argument(metavar="KEY", help="Only this setting.")] = None,
    owner: Annotated[str | None, named("O", "As this owner's agents get them.")] = None,
    agent: Annotated[str | None, named("A", "As this agent gets them.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a tool's settings, each with the level that gives it. A secret's value is never shown."""
    with open_project(create=False) as project:
        found = block(settings.get(project, principal_for(project.runtime), tool, owner=owner, agent=agent))
        _note_unknown_agent(project, agent)
    found = [_one(found, tool, key)] if key else found
    if as_json:
        emit(_as_json(found[0]) if key else [_as_json(each) for each in found])
        return
    rows = [(each.key, _shown(each), each.level, each.description or each.label) for each in found]
    table(("key", "value", "level", "description"), rows, empty=f"{tool} has no settings.")


@app.command()
def unset(tool: ToolName, key: Key, owner: Owner = None, agent: Agent = None, as_json: AsJson = False) -> None:
    """Remove the value at one level, so that the level below gives it."""
    with open_project(create=False) as project:
        block(settings.unset(project, principal_for(project.runtime), tool, key, owner=owner, agent=agent))
    removed = {"tool": tool, "key": key, "owner": owner, "agent": agent}
    done(as_json, removed, f"Removed the value of {key} that was set {level(owner, agent)}.")


def _asked_for(setting: Setting) -> str:
    return read(f"{setting.label}: ") if interactive() and not setting.secret else read_secret(setting.label)


def _as_json(setting: SettingView) -> dict[str, object]:
    """Leave out the fields that only matter over HTTP."""
    return {field.name: getattr(setting, field.name) for field in fields(Setting)}


def _one(found: list[SettingView], tool: str, key: str) -> SettingView:
    by_key = {each.key: each for each in found}
    if key not in by_key:
        has = f"Its settings are {', '.join(by_key)}.{nearest(key, by_key)}" if by_key else "It declares none."
        raise ConfigError(f"{tool} has no setting {key!r}. {has}")
    return by_key[key]


def _shown(setting: Setting) -> str:
    if setting.level is None:
        return "(required, not set)"
    if setting.secret and setting.value is None:
        return "(not set)" if setting.level == "default" else "(a secret)"
    return literal(setting.value)


def _note_unknown_agent(project: Project, agent: str | None) -> None:
    """An unknown agent is no error, because an agent that is declared in Python may share the store."""
    if agent and agent not in project.agents:
        note(f"This project has no agent {agent!r}.{nearest(agent, project.agents)}")
