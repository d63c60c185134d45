"""Named secrets, and the key that encrypts them. No secret's value is ever returned.

Functions that take a runtime need only the store, so they work while the project's code does not load.
"""

from asyncio import to_thread
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from sayso.core.errors import ConfigError, Forbidden, NotFound
from sayso.project import Project
from sayso.runtime import Runtime, settings
from sayso.runtime.references import secret_uses
from sayso.runtime.toolbox import Toolbox
from sayso.services import agents
from sayso.services.principal import Principal
from sayso.store.repositories.versions import versions_of


@dataclass(frozen=True)
class SecretStatus:
    name: str
    version: str | None
    """None if the secret is not set."""
    used_by: list[str]


@dataclass(frozen=True)
class MissingSecretSetting:
    """A required secret setting that has no value for everyone."""

    label: str
    tools: list[str] = field(default_factory=list)
    """The tools that share the setting."""
    agents: set[str] = field(default_factory=set)
    """The agents that have one of these tools, and no value of their own or their owner's."""


async def names(runtime: Runtime, principal: Principal) -> list[str]:
    """Return the names of the stored secrets, sorted."""
    principal.require_admin()
    return sorted(await runtime.admin.asecret_names())


async def put(runtime: Runtime, principal: Principal, name: str, value: str, version: str | None = None) -> None:
    """Store a secret, encrypted."""
    principal.require_admin()
    await runtime.admin.aset_secret(name, value, by=principal.name, version=version)


async def remove(runtime: Runtime, principal: Principal, name: str, version: str | None = None) -> None:
    """Remove a secret."""
    principal.require_admin()
    await runtime.admin.aunset_secret(name, by=principal.name, version=version)


def rotate_key(runtime: Runtime, principal: Principal) -> str:
    """Encrypt everything again under a new key, and return the new public key."""
    if not principal.at_command_line:
        raise Forbidden("The key is kept on the server's machine. Rotate it there: sayso secrets rotate-key")
    return runtime.store.rotate_key(principal.name).public


async def statuses(project: Project, principal: Principal) -> list[SecretStatus]:
    """List each secret that is stored or referred to, the missing ones first."""
    principal.require_admin()
    versions = await project.runtime.store.aread(partial(versions_of, kind="secret"))
    uses = secret_uses(project.tables, await project.runtime.catalog.config())
    found = [SecretStatus(name, versions.get(name), uses.get(name, [])) for name in {*versions, *uses}]
    return sorted(found, key=lambda each: (each.version is not None, each.name))


async def missing_settings(project: Project, principal: Principal) -> list[MissingSecretSetting]:
    """List the secret settings that tools require and nobody has set.

    A setting is left out if agents use it and each of those agents has a value.
    """
    principal.require_admin()
    if not (missing := _missing_in(await project.runtime.admin.atools(), None, None)):
        return []
    used: set[str] = set()
    for name in await to_thread(sorted, project.agents):
        with suppress(ConfigError, NotFound):  # a stored agent can outlive its plugin, or be removed meanwhile
            profile = (await agents.afind(project, principal, name)).profile
            toolbox = await project.runtime.catalog.inspect(profile)
            used.update(_missing_in(toolbox, None, None))
            for stored_as in missing.keys() & _missing_in(toolbox, profile.owner, name).keys():
                missing[stored_as].agents.add(name)
    return [each for stored_as, each in missing.items() if each.agents or stored_as not in used]


def _missing_in(toolbox: Toolbox, owner: str | None, agent: str | None) -> dict[str, MissingSecretSetting]:
    """Return the toolbox's missing secret settings, by the name that a value for everyone would be stored under."""
    missing: dict[str, MissingSecretSetting] = {}
    for name, tool in sorted(toolbox.tools.items()):
        for setting in settings.describe(toolbox.config, tool.operation, owner, agent):
            if setting.secret and setting.level is None:
                stored_as = settings.id_of(tool.operation, setting.key).label
                missing.setdefault(stored_as, MissingSecretSetting(setting.label)).tools.append(name)
    return missing
