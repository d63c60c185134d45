"""What depends on a stored value: who overrides a setting, and what refers to a secret."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sayso.core.json import Json, loads
from sayso.core.operation import Operation
from sayso.runtime import settings
from sayso.runtime.config import Config
from sayso.runtime.credentials import is_reference


@dataclass(frozen=True)
class Level:
    """Whom a setting's value is for. With neither an owner nor an agent, it is for everyone."""

    owner: str | None = None
    agent: str | None = None

    def __str__(self) -> str:
        return f"the agent {self.agent}" if self.agent else f"the owner {self.owner}" if self.owner else "everyone"


def overrides(
    config: Config, operation: Operation, key: str, level: Level, declared: Mapping[str, Mapping[str, Json]]
) -> list[Level]:
    """The levels within this one that have their own value of a setting. `declared` has the file's agents."""
    setting = tuple(loads(settings.removal(operation, key, None, None).name)[:3])
    return _overrides(config, setting, level, declared)


def _overrides(
    config: Config, setting: tuple[str | None, ...], level: Level, declared: Mapping[str, Mapping[str, Json]]
) -> list[Level]:
    owners = {name: table.get("owner") for name, table in {**config.agents, **declared}.items()}
    return [
        other
        for place in config.settings
        if place[:3] == setting
        and (other := Level(*place[3:])) != level
        and level.agent in (None, other.agent)
        and level.owner in (None, other.owner or owners.get(other.agent or ""))
    ]


def _secret_references(value: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping) and is_reference(value):
        if isinstance(name := value.get("secret"), str):
            yield name, path
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secret_references(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list):
        for item in value:
            yield from _secret_references(item, path)


def secret_uses(tables: Mapping[str, Json], config: Config) -> dict[str, list[str]]:
    """For each secret's name, the places that refer to it: in the `tables` of `sayso.toml`, and in the store."""
    uses = defaultdict(list)
    for name, path in _secret_references(tables, ""):
        uses[name].append(f"{path} in sayso.toml")
    for name, path in _secret_references(config.agents, "agents"):
        uses[name].append(f"{path} in the store")
    for place, value in config.settings.items():
        for name, _path in _secret_references(value, ""):
            source, _, key, owner, agent = place
            level = Level(owner, agent)
            copies = ", ".join(map(str, _overrides(config, place[:3], level, tables.get("agents", {}))))
            exceptions = f", but not for those with a value of their own: {copies}" if copies else ""
            uses[name].append(f"the setting {key} of {source}, for {level}{exceptions}")
    return dict(uses)
