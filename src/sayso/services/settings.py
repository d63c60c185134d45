"""Tools' settings, at three levels: for everyone, for an owner and for an agent. No secret's value is ever returned."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from sayso.core.errors import ConfigError
from sayso.core.json import Json
from sayso.core.operation import Operation
from sayso.project import Project
from sayso.runtime import setting_changes, settings
from sayso.runtime.changes import SettingChange
from sayso.runtime.config import Config
from sayso.runtime.references import SettingLevel, overrides
from sayso.runtime.settings import Setting
from sayso.services import agents
from sayso.services.confinement import SettingsGuard
from sayso.services.principal import Principal
from sayso.store.repositories.versions import ExpectedSettings, version_of_settings


@dataclass(frozen=True, kw_only=True)
class SettingView(Setting):
    """A setting at one level."""

    locked: bool
    """True if the setting names files or private hosts, so that only the command line changes it."""
    needs: list[str]
    """The secrets that must be given again to change the setting."""
    overridden_for: list[SettingLevel]
    """The narrower levels that have a value of their own, and so do not get this one."""
    version: str
    """The version of all the tool's settings at this level. Send it as `If-Match` with a change."""


def description_with_settings(config: Config, operation: Operation, owner: str | None, agent: str | None) -> str:
    """Return a tool's description as an agent's model reads it, with the settings that are shown to models."""
    description: str = operation.spec.description + settings.shown_to_model(config, operation, owner, agent)
    return str(config.secrets.scrub(description))


async def description(
    project: Project, principal: Principal, tool: str, *, owner: str | None = None, agent: str | None = None
) -> str:
    """Return a tool's description as models read it at this level."""
    principal.require_admin()
    owner, catalog = await _effective_owner(project, principal, owner, agent), project.runtime.catalog
    operation = await catalog.operation(tool)
    return description_with_settings(await catalog.config(), operation, owner, agent or None)


async def get(
    project: Project, principal: Principal, tool: str, *, owner: str | None = None, agent: str | None = None
) -> list[SettingView]:
    """Return a tool's settings as they stand at one level, each with the level that gives its value."""
    principal.require_admin()
    effective_owner = await _effective_owner(project, principal, owner, agent)
    version = await _version(project, tool, owner, agent)
    guard = await _guard(project, tool, owner, agent)
    level, declared = SettingLevel(guard.owner, guard.agent), project.agents.declared
    return [
        SettingView(
            **vars(setting),
            locked=guard.is_locked(setting),
            needs=sorted(dict(guard.secrets_beside(setting))),
            overridden_for=overrides(guard.config, guard.operation, setting.key, level, declared),
            version=version,
        )
        for setting in settings.describe(guard.config, guard.operation, effective_owner, guard.agent)
    ]


async def update(
    project: Project,
    principal: Principal,
    tool: str,
    values: Mapping[str, Json],
    *,
    owner: str | None = None,
    agent: str | None = None,
    version: str | None = None,
) -> list[SettingView]:
    """Validate and store values at one level, all or none. None unsets a value, unless the setting takes None."""
    principal.require_admin()
    await _effective_owner(project, principal, owner, agent)
    version = version or await _version_to_guard(project, principal, tool, owner, agent)
    guard = await _guard(project, tool, owner, agent)
    removed = [key for key, value in values.items() if value is None and not _takes_none(guard, key)]
    assigned = {key: value for key, value in values.items() if key not in removed}
    if not principal.at_command_line:
        guard.check_set(assigned)  # a secret that is being removed does not count as entered again
        for key in removed:
            guard.check_unset(key)
    if changes := [_assignment(guard, *each) for each in assigned.items()] + [_removal(guard, key) for key in removed]:
        expected = _expected(guard.operation, owner, agent, version)
        await project.runtime.admin.achange(*changes, by=principal.name, expected=expected)
    return await get(project, principal, tool, owner=owner, agent=agent)


async def unset(
    project: Project,
    principal: Principal,
    tool: str,
    key: str,
    *,
    owner: str | None = None,
    agent: str | None = None,
    version: str | None = None,
) -> None:
    """Remove a value from one level. The command line can also remove a value whose tool or agent is gone."""
    principal.require_admin()
    version = version or await _version_to_guard(project, principal, tool, owner, agent)
    if not principal.at_command_line:
        await _effective_owner(project, principal, owner, agent)
        (await _guard(project, tool, owner, agent)).check_unset(key)
    runtime = project.runtime
    expected = None if version is None else _expected(await runtime.catalog.operation(tool), owner, agent, version)
    await runtime.admin.aunset_setting(
        tool, key, owner=owner or None, agent=agent or None, by=principal.name, expected=expected
    )


async def _effective_owner(project: Project, principal: Principal, owner: str | None, agent: str | None) -> str | None:
    """Return the owner whose values apply at this level. Raises if no call could ever get the level's values.

    The command line may name any agent, because an application that shares the store can declare its own in code.
    """
    setting_changes.require_level(owner, agent)
    if not agent or (principal.at_command_line and not await asyncio.to_thread(project.agents.__contains__, agent)):
        return owner or None
    own = (await agents.afind(project, principal, agent)).owner
    if owner and own and owner != own:
        raise ConfigError(f"The agent {agent!r} does not belong to {owner!r}. Name the one or the other.")
    return own or owner or None


async def _version(project: Project, tool: str, owner: str | None, agent: str | None) -> str:
    """Return the version of a level's values. Read it before the values, so that it is never newer than they are."""
    ids = _expected(await project.runtime.catalog.operation(tool), owner, agent, None).ids
    return await project.runtime.store.aread(partial(version_of_settings, ids=ids))


async def _version_to_guard(
    project: Project, principal: Principal, tool: str, owner: str | None, agent: str | None
) -> str | None:
    """Return the version that a change must still find once the guard has passed it.

    Without it, two changes that are each allowed could together send an inherited secret to a new address.
    """
    return None if principal.at_command_line else await _version(project, tool, owner, agent)


def _expected(operation: Operation, owner: str | None, agent: str | None, version: str | None) -> ExpectedSettings:
    keys = (key for cls in operation.settings for key in cls.model_fields)
    ids = [settings.id_of(operation, key, owner, agent) for key in keys]
    return ExpectedSettings(ids, version, f"The settings of {operation.full_name}")


async def _guard(project: Project, tool: str, owner: str | None, agent: str | None) -> SettingsGuard:
    catalog = project.runtime.catalog
    operation = await catalog.operation(tool)
    siblings = [each for each in catalog.operations.values() if each.source == operation.source]
    return SettingsGuard(await catalog.config(), operation, siblings, owner or None, agent or None)


def _assignment(guard: SettingsGuard, key: str, value: Json) -> SettingChange:
    return setting_changes.assignment(guard.config, guard.operation, key, value, guard.owner, guard.agent)


def _takes_none(guard: SettingsGuard, key: str) -> bool:
    try:
        _assignment(guard, key, None)
    except ConfigError:
        return False
    return True


def _removal(guard: SettingsGuard, key: str) -> SettingChange:
    removal = setting_changes.removal(guard.operation, key, guard.owner, guard.agent)
    if removal.id not in guard.config.values.settings_for(guard.operation.source, guard.owner, guard.agent):
        raise ConfigError(f"The setting {key!r} cannot be empty, and has no value of its own here to take away.")
    return removal
