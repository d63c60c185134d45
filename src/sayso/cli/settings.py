"""`sayso settings`."""

import re
from typing import Annotated

import typer

from sayso.cli.asking import read
from sayso.cli.console import AsJson, done, emit, interactive, note, opened, read_secret, table
from sayso.cli.options import ToolName, named
from sayso.cli.text import literal
from sayso.cli.views import level
from sayso.core.errors import ConfigError, nearest
from sayso.core.threads import block
from sayso.project import Project
from sayso.runtime.references import Level, overrides
from sayso.runtime.settings import Setting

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
    with opened() as project:
        admin = project.runtime.admin
        declared = _one(admin.get_settings(tool), tool, key)
        if value is None and not references and not (value := _asked_for(declared)):
            raise ConfigError(f"No value was given for {key}.")
        admin.set_setting(tool, key, references[0] if references else value, owner=owner, agent=agent)
        stored = _one(admin.get_settings(tool, owner=owner, agent=agent), tool, key)
        _note_stranger(project, agent)
        _note_overrides(project, tool, key, Level(owner, agent))
    done(as_json, stored, f"Set {key} of {tool} to {_shown(stored)}, {level(owner, agent)}.")


@app.command()
def get(
    tool: ToolName,
    key: Annotated[str | None, typer.Argument(metavar="KEY", help="Only this setting.")] = None,
    owner: Annotated[str | None, named("O", "As this owner's agents get them.")] = None,
    agent: Annotated[str | None, named("A", "As this agent gets them.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a tool's settings, each with the level that gives it. A secret's value is never shown."""
    with opened(create=False) as project:
        if agent and agent in project.agents:
            owner = owner or project.agents[agent].owner
        settings = project.runtime.admin.get_settings(tool, owner=owner, agent=agent)
        _note_stranger(project, agent)
    settings = [_one(settings, tool, key)] if key else settings
    if as_json:
        emit(settings[0] if key else settings)
        return
    rows = [(each.key, _shown(each), each.level, each.description or each.label) for each in settings]
    table(("key", "value", "level", "description"), rows, empty=f"{tool} has no settings.")


@app.command()
def unset(tool: ToolName, key: Key, owner: Owner = None, agent: Agent = None, as_json: AsJson = False) -> None:
    """Remove the value at one level, so that the level below gives it."""
    with opened(create=False) as project:
        project.runtime.admin.unset_setting(tool, key, owner=owner, agent=agent)
    removed = {"tool": tool, "key": key, "owner": owner, "agent": agent}
    done(as_json, removed, f"Removed the value of {key} that was set {level(owner, agent)}.")


def _asked_for(setting: Setting) -> str:
    return read(f"{setting.label}: ") if interactive() and not setting.secret else read_secret(setting.label)


def _one(settings: list[Setting], tool: str, key: str) -> Setting:
    by_key = {each.key: each for each in settings}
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


def _note_overrides(project: Project, tool: str, key: str, changed: Level) -> None:
    catalog = project.runtime.catalog
    config, operation = block(catalog.config()), block(catalog.operation(tool))
    if others := overrides(config, operation, key, changed, project.agents.declared):
        note(f"This does not reach those with a value of their own: {', '.join(map(str, others))}.")


def _note_stranger(project: Project, agent: str | None) -> None:
    """It is no error: an agent that is declared in Python may share the store."""
    if agent and agent not in project.agents:
        note(f"This project has no agent {agent!r}.{nearest(agent, project.agents)}")
