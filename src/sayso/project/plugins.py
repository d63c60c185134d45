"""Installed packages that add tools, kinds of source, shields or model providers. Only those that are named load."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module, metadata
from typing import Any

from sayso.core.errors import ConfigError, nearest
from sayso.sources.python import PythonSource

GROUP = "sayso.plugins"


@dataclass(frozen=True)
class Plugin:
    """An entry point, with what its package's own metadata says. Making one imports nothing."""

    name: str
    module: str
    package: str
    version: str
    summary: str

    def tools(self) -> PythonSource:
        """The module's tools, as a source with the plugin's name."""
        return PythonSource(self.name, module=self.module)

    def offers(self, registry: str) -> Mapping[str, Callable[..., Any]]:
        """The module's `SOURCES`, `SHIELDS` or `PROVIDERS`: factories by the word that `sayso.toml` names them with."""
        return dict(getattr(import_module(self.module), registry, {}))


def installed() -> list[Plugin]:
    """Every plugin in this environment."""
    found = ((point, point.dist) for point in metadata.entry_points(group=GROUP))
    return sorted(
        (Plugin(p.name, p.module, d.name, d.version, d.metadata.json.get("summary", "")) for p, d in found if d),  # type: ignore[arg-type]
        key=lambda plugin: plugin.name,
    )


def find(name: str) -> Plugin:
    """The one installed plugin of this name."""
    plugins = installed()
    matches = [plugin for plugin in plugins if plugin.name == name]
    if not matches:
        hint = nearest(name, (plugin.name for plugin in plugins))
        raise ConfigError(f"No plugin {name!r} is installed.{hint} `sayso plugins list` shows those that are.")
    if len(packages := {plugin.package for plugin in matches}) > 1:
        raise ConfigError(f"The packages {' and '.join(sorted(packages))} both offer a plugin {name!r}. Uninstall one.")
    return matches[0]


def extended(known: Mapping[str, Any], plugins: list[Plugin], registry: str) -> dict[str, Any]:
    """A registry with the plugins' additions. None may take the place of another."""
    merged = dict(known)
    for plugin in plugins:
        for word, factory in plugin.offers(registry).items():
            if merged.setdefault(word, factory) is not factory:
                raise ConfigError(f"The plugin {plugin.name!r} offers {word!r} in {registry}, and that name is taken.")
    return merged
