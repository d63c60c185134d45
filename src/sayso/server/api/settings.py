"""Tools' settings and named secrets. No secret's value is ever sent back."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from sayso.core.errors import ConfigError
from sayso.core.json import JsonObject
from sayso.runtime import settings
from sayso.runtime.settings import Setting
from sayso.server.api.basics import Admin, Body, Name, TheSite, api_router
from sayso.server.confinement import SettingsGuard
from sayso.server.site import Site

router = api_router("settings")


class NewValues(Body):
    values: JsonObject
    """By key. They are stored together or not at all."""


class SecretValue(Body):
    value: Annotated[str, Field(max_length=65536)]


@dataclass(frozen=True, kw_only=True)
class SettingView(Setting):
    """A setting at one level."""

    locked: bool
    """It names files or private hosts, so only the command line changes it."""
    needs: list[str]
    """The secrets that must be given again to change it."""


async def _guard(site: Site, tool: str, owner: str | None, agent: str | None) -> SettingsGuard:
    if agent:
        own = (await site.aagent(agent)).owner
        if owner and owner != own:
            raise ConfigError(f"The agent {agent!r} does not belong to {owner!r}. Name the one or the other.")
    operation = await site.runtime.catalog.operation(tool)
    neighbours = [each for each in site.runtime.catalog.operations.values() if each.source == operation.source]
    return SettingsGuard(await site.runtime.catalog.config(), operation, neighbours, owner or None, agent or None)


@router.get("/tools/{tool:path}/settings")
async def get_settings(
    site: TheSite, visitor: Admin, tool: str, owner: Name = None, agent: Name = None
) -> list[SettingView]:
    """A tool's settings for everyone, an owner or an agent, each with the level that gives its value."""
    guard = await _guard(site, tool, owner, agent)
    owner = (await site.aagent(agent)).owner if agent else guard.owner
    return [
        SettingView(**vars(each), locked=guard.is_locked(each), needs=sorted(dict(guard.secrets_beside(each))))
        for each in settings.describe(guard.config, guard.operation, owner, guard.agent)
    ]


@router.patch("/tools/{tool:path}/settings")
async def set_settings(
    site: TheSite, visitor: Admin, tool: str, body: NewValues, owner: Name = None, agent: Name = None
) -> list[SettingView]:
    """Validates and stores values at one level. They hold from the next call."""
    guard = await _guard(site, tool, owner, agent)
    guard.check_set(body.values)
    level = (guard.owner, guard.agent)
    if changes := [settings.assignment(guard.config, guard.operation, *each, *level) for each in body.values.items()]:
        await site.runtime.admin.achange(*changes, by=visitor.name)
    return await get_settings(site, visitor, tool, owner, agent)


@router.delete("/tools/{tool:path}/settings/{key}", status_code=204)
async def unset_setting(
    site: TheSite, visitor: Admin, tool: str, key: str, owner: Name = None, agent: Name = None
) -> None:
    """Removes a value from one level."""
    guard = await _guard(site, tool, owner, agent)
    guard.check_unset(key)
    await site.runtime.admin.aunset_setting(tool, key, owner=guard.owner, agent=guard.agent, by=visitor.name)


@router.get("/secrets")
async def list_secrets(site: TheSite, visitor: Admin) -> list[str]:
    """The names of the secrets."""
    return await site.runtime.admin.asecret_names()


@router.put("/secrets/{name}", status_code=204)
async def set_secret(site: TheSite, visitor: Admin, name: str, body: SecretValue) -> None:
    """Stores a secret that `sayso.toml` or a setting refers to."""
    await site.runtime.admin.aset_secret(name, body.value, by=visitor.name)


@router.delete("/secrets/{name}", status_code=204)
async def unset_secret(site: TheSite, visitor: Admin, name: str) -> None:
    """Removes a secret."""
    await site.runtime.admin.aunset_secret(name, by=visitor.name)
