"""Tools' settings and named secrets. No secret's value is ever sent back."""

from typing import Annotated

from pydantic import Field

from sayso.core.json import JsonObject
from sayso.server.api.basics import Admin, Body, CurrentProject, Name, Version, api_router
from sayso.services import secrets, settings
from sayso.services.secrets import SecretStatus
from sayso.services.settings import SettingView

router = api_router("settings")


class NewValues(Body):
    values: JsonObject
    """By key. They are stored together or not at all. Null unsets a value, unless the setting takes None."""


class SecretValue(Body):
    value: Annotated[str, Field(max_length=65536)]


@router.get("/tools/{tool:path}/settings")
async def get_settings(
    project: CurrentProject, principal: Admin, tool: str, owner: Name = None, agent: Name = None
) -> list[SettingView]:
    """Lists a tool's settings for everyone, an owner or an agent, each with the level that gives its value."""
    return await settings.get(project, principal, tool, owner=owner, agent=agent)


@router.patch("/tools/{tool:path}/settings")
async def set_settings(
    project: CurrentProject,
    principal: Admin,
    tool: str,
    body: NewValues,
    version: Version,
    owner: Name = None,
    agent: Name = None,
) -> list[SettingView]:
    """Validates and stores values at one level. They hold from the next call."""
    return await settings.update(project, principal, tool, body.values, owner=owner, agent=agent, version=version)


@router.delete("/tools/{tool:path}/settings/{key}", status_code=204)
async def unset_setting(
    project: CurrentProject,
    principal: Admin,
    tool: str,
    key: str,
    version: Version,
    owner: Name = None,
    agent: Name = None,
) -> None:
    """Removes a value from one level."""
    await settings.unset(project, principal, tool, key, owner=owner, agent=agent, version=version)


@router.get("/secrets")
async def list_secrets(project: CurrentProject, principal: Admin) -> list[str]:
    """Lists the names of the secrets."""
    return await secrets.names(project.runtime, principal)


@router.get("/secret-status")
async def secret_status(project: CurrentProject, principal: Admin) -> list[SecretStatus]:
    """Lists each secret that is stored or needed, the missing ones first."""
    return await secrets.statuses(project, principal)


@router.put("/secrets/{name}", status_code=204)
async def set_secret(project: CurrentProject, principal: Admin, name: str, body: SecretValue, version: Version) -> None:
    """Stores a secret that `sayso.toml` or a setting refers to. With `If-None-Match: *`, only a new one."""
    await secrets.put(project.runtime, principal, name, body.value, version)


@router.delete("/secrets/{name}", status_code=204)
async def unset_secret(project: CurrentProject, principal: Admin, name: str, version: Version) -> None:
    """Removes a secret."""
    await secrets.remove(project.runtime, principal, name, version)
