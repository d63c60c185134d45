"""What depends on a stored value: who overrides a setting, and what refers to a secret."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from sayso.core.json import Json
from sayso.core.operation import Operation
from sayso.runtime.config import Config
from sayso.runtime.credentials import is_reference
from sayso.runtime.settings import id_of
from sayso.store.repositories import settings
from sayso.store.repositories.settings import SettingId


@dataclass(frozen=True)
class SettingLevel:
    """Whom a setting's value is for. With neither an owner nor an agent, it is for everyone."""

    owner: str | None = None
    agent: str | None = None

    def __str__(self) -> str:
        return f"the agent {self.agent}" if self.agent else f"the owner {self.owner}" if self.owner else "everyone"


def overrides(
    config: Config, operation: Operation, key: str, level: SettingLevel, declared: Mapping[str, Mapping[str, Json]]
) -> list[SettingLevel]:
    """Returns the levels within this one that have their own value of a setting. `declared` has the file's agents."""
    stored = config.values.store.read(partial(settings.ids, source=operation.source, key=key))
    return _overrides(stored, {**config.agents, **declared}).get(id_of(operation, key, level.owner, level.agent), [])


def _overrides(
    stored: Iterable[SettingId], agents: Mapping[str, Mapping[str, Json]]
) -> dict[SettingId, list[SettingLevel]]:
    """Returns, for each setting at each level, the narrower levels that have a value of their own."""
    found = defaultdict(list)
    for each in stored:
        owner = each.owner or agents.get(each.agent or "", {}).get("owner")
        for wider in {each._replace(owner=o, agent=a) for o in (None, owner) for a in (None, each.agent)} - {each}:
            found[wider].append(SettingLevel(each.owner, each.agent))
    return dict(found)


def _secret_references(value: object, path: str) -> Iterator[tuple[str, str]]:
    """Yields the name of each secret that a value refers to, with the path of keys that leads to the reference."""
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
    """Returns, by a secret's name, the places that refer to it: in the `tables` of `sayso.toml`, and in the store."""
    uses = defaultdict(list)
    for name, path in _secret_references(tables, ""):
        uses[name].append(f"{path} in sayso.toml")
    for name, path in _secret_references(config.agents, "agents"):
        uses[name].append(f"{path} in the store")
    stored = config.values.all_settings
    overridden = _overrides(stored, {**config.agents, **tables.get("agents", {})})
    for setting, value in stored.items():
        for name, _path in _secret_references(value, ""):
            narrower = ", ".join(map(str, overridden.get(setting, ())))
            exceptions = f", but not for those with a value of their own: {narrower}" if narrower else ""
            level = SettingLevel(setting.owner, setting.agent)
            uses[name].append(f"the setting {setting.key} of {setting.source}, for {level}{exceptions}")
    return dict(uses)
