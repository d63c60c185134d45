"""Tools' settings and named secrets. No secret's value is ever sent back."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import Field

from sayso.core.errors import ConfigError
from sayso.core.json import Json, JsonObject, loads
from sayso.core.operation import Operation
from sayso.runtime import settings
from sayso.runtime.config import Config
from sayso.runtime.references import Level, overrides, secret_uses
from sayso.runtime.settings import Setting
from sayso.server.api.basics import Admin, Body, CurrentAppState, Name, Version, api_router
from sayso.server.app_state import AppState
from sayso.server.confinement import SettingsGuard
from sayso.store import Change
from sayso.store.repositories.versions import Expected, version_of, versions_of

router = api_router("settings")


class NewValues(Body):
    values: JsonObject
    """By key. They are stored together or not at all. Null unsets a value, unless the setting takes None."""


class SecretValue(Body):
    value: Annotated[str, Field(max_length=65536)]


@dataclass(frozen=True)
class SecretStatus:
    name: str
    version: str | None
    """None if it is not set."""
    used_by: list[str]


@dataclass(frozen=True, kw_only=True)
class SettingView(Setting):
    """A setting at one level."""

    locked: bool
    """It names files or private hosts, so only the command line changes it."""
    needs: list[str]
    """The secrets that must be given again to change it."""
    overridden_for: list[Level]
    """The narrower levels that have a value of their own, and so do not get this one."""
    version: str
    """Of all the tool's settings at this level. Send it as `If-Match` with a change."""


def description_for(config: Config, operation: Operation, owner: str | None, agent: str | None) -> str:
    """A tool's description as an agent's model reads it: with that agent's settings."""
    shown: str = operation.spec.description + settings.shown_to_model(config, operation, owner, agent)
    return str(config.scrubbed.scrub(shown))


def _expected(operation: Operation, owner: str | None, agent: str | None, version: str | None) -> Expected:
    keys = (key for cls in operation.settings for key in cls.model_fields)
    names = [settings.removal(operation, key, owner or None, agent or None).name for key in keys]
    return Expected("setting", names, version, f"The settings of {operation.full_name}")


async def _guard(app_state: AppState, tool: str, owner: str | None, agent: str | None) -> SettingsGuard:
    if agent:
        own = (await app_state.aagent(agent)).owner
        if owner and owner != own:
            raise ConfigError(f"The agent {agent!r} does not belong to {owner!r}. Name the one or the other.")
    operation = await app_state.runtime.catalog.operation(tool)
    neighbours = [each for each in app_state.runtime.catalog.operations.values() if each.source == operation.source]
    return SettingsGuard(await app_state.runtime.catalog.config(), operation, neighbours, owner or None, agent or None)


@router.get("/tools/{tool:path}/settings")
async def get_settings(
    app_state: CurrentAppState, principal: Admin, tool: str, owner: Name = None, agent: Name = None
) -> list[SettingView]:
    """A tool's settings for everyone, an owner or an agent, each with the level that gives its value."""
    names = _expected(await app_state.runtime.catalog.operation(tool), owner, agent, None).names
    version = await app_state.store.aread(partial(version_of, kind="setting", names=names))
    guard = await _guard(app_state, tool, owner, agent)
    owner = (await app_state.aagent(agent)).owner if agent else guard.owner
    level, declared = Level(guard.owner, guard.agent), app_state.project.agents.declared
    return [
        SettingView(
            **vars(each),
            locked=guard.is_locked(each),
            needs=sorted(dict(guard.secrets_beside(each))),
            overridden_for=overrides(guard.config, guard.operation, each.key, level, declared),
            version=version,
        )
        for each in settings.describe(guard.config, guard.operation, owner, guard.agent)
    ]


def _assignment(guard: SettingsGuard, key: str, value: Json) -> Change:
    return settings.assignment(guard.config, guard.operation, key, value, guard.owner, guard.agent)


def _takes_none(guard: SettingsGuard, key: str) -> bool:
    try:
        _assignment(guard, key, None)
    except ConfigError:
        return False
    return True


def _removal(guard: SettingsGuard, key: str) -> Change:
    removal = settings.removal(guard.operation, key, guard.owner, guard.agent)
    guard.check_unset(key)
    if tuple(loads(removal.name)) not in guard.config.settings:
        raise ConfigError(f"The setting {key!r} cannot be empty, and has no value of its own here to take away.")
    return removal


@router.patch("/tools/{tool:path}/settings")
async def set_settings(
    app_state: CurrentAppState,
    principal: Admin,
    tool: str,
    body: NewValues,
    version: Version,
    owner: Name = None,
    agent: Name = None,
) -> list[SettingView]:
    """Validates and stores values at one level. They hold from the next call."""
    guard = await _guard(app_state, tool, owner, agent)
    removed = [key for key, value in body.values.items() if value is None and not _takes_none(guard, key)]
    assigned = {key: value for key, value in body.values.items() if key not in removed}
    guard.check_set(assigned)  # a secret that is removed does not count as entered again
    if changes := [_assignment(guard, *each) for each in assigned.items()] + [_removal(guard, key) for key in removed]:
        expected = _expected(guard.operation, owner, agent, version)
        await app_state.runtime.admin.achange(*changes, by=principal.name, expected=expected)
    return await get_settings(app_state, principal, tool, owner, agent)


@router.delete("/tools/{tool:path}/settings/{key}", status_code=204)
async def unset_setting(
    app_state: CurrentAppState,
    principal: Admin,
    tool: str,
    key: str,
    version: Version,
    owner: Name = None,
    agent: Name = None,
) -> None:
    """Removes a value from one level."""
    guard = await _guard(app_state, tool, owner, agent)
    guard.check_unset(key)
    expected = _expected(guard.operation, owner, agent, version)
    await app_state.runtime.admin.aunset_setting(
        tool, key, owner=guard.owner, agent=guard.agent, by=principal.name, expected=expected
    )


@router.get("/secrets")
async def list_secrets(app_state: CurrentAppState, principal: Admin) -> list[str]:
    """The names of the secrets."""
    return await app_state.runtime.admin.asecret_names()


@router.get("/secret-status")
async def secret_status(app_state: CurrentAppState, principal: Admin) -> list[SecretStatus]:
    """Each secret that is stored or needed, the missing ones first."""
    versions = await app_state.store.aread(partial(versions_of, kind="secret"))
    uses = secret_uses(app_state.project.tables, await app_state.runtime.catalog.config())
    found = [SecretStatus(name, versions.get(name), uses.get(name, [])) for name in {*versions, *uses}]
    return sorted(found, key=lambda each: (each.version is not None, each.name))


@router.put("/secrets/{name}", status_code=204)
async def set_secret(
    app_state: CurrentAppState, principal: Admin, name: str, body: SecretValue, version: Version
) -> None:
    """Stores a secret that `sayso.toml` or a setting refers to. With `If-None-Match: *`, only a new one."""
    await app_state.runtime.admin.aset_secret(name, body.value, by=principal.name, version=version)


@router.delete("/secrets/{name}", status_code=204)
async def unset_secret(app_state: CurrentAppState, principal: Admin, name: str, version: Version) -> None:
    """Removes a secret."""
    await app_state.runtime.admin.aunset_secret(name, by=principal.name, version=version)
