"""The secret settings that tools require and nobody has set."""

from asyncio import to_thread
from contextlib import suppress
from dataclasses import dataclass, field

from sayso.core.errors import ConfigError
from sayso.runtime import settings
from sayso.runtime.toolbox import Toolbox
from sayso.server.app_state import AppState


@dataclass(frozen=True)
class UnsetSecret:
    """A required secret setting with no value for everyone."""

    label: str
    tools: list[str] = field(default_factory=list)
    """The tools that share it."""
    agents: set[str] = field(default_factory=set)
    """The agents that have one of these tools, and no value of their own or their owner's."""


def _unset_in(toolbox: Toolbox, owner: str | None, agent: str | None) -> dict[str, UnsetSecret]:
    """By the name that the value for everyone would be stored under."""
    found: dict[str, UnsetSecret] = {}
    for name, tool in sorted(toolbox.tools.items()):
        for setting in settings.describe(toolbox.config, tool.operation, owner, agent):
            if setting.secret and setting.level is None:
                stored_as = settings.removal(tool.operation, setting.key, None, None).name
                found.setdefault(stored_as, UnsetSecret(setting.label)).tools.append(name)
    return found


async def unset_secrets(app_state: AppState) -> list[UnsetSecret]:
    """A setting is left out if agents use it and each of them has a value."""
    if not (found := _unset_in(await app_state.runtime.admin.atools(), None, None)):
        return []
    used: set[str] = set()
    for name in await to_thread(sorted, app_state.project.agents):
        with suppress(ConfigError):  # a stored agent can outlive its plugin
            profile = (await app_state.aagent(name)).profile
            toolbox = await app_state.runtime.catalog.inspect(profile)
            used.update(_unset_in(toolbox, None, None))
            for stored_as in found.keys() & _unset_in(toolbox, profile.owner, name).keys():
                found[stored_as].agents.add(name)
    return [each for stored_as, each in found.items() if each.agents or stored_as not in used]
