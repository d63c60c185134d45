"""Plugins: installed packages that add tools, kinds of source, shields or model providers.

A plugin is imported only if `sayso.toml` names it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module, metadata
from typing import Any

from sayso.core.errors import ConfigError, nearest
from sayso.sources.python import PythonSource

GROUP = "sayso.plugins"


@dataclass(frozen=True)
class Plugin:
    """A plugin's entry point and its package's metadata. Creating this object imports nothing."""

    name: str
    module: str
    package: str
    version: str
    summary: str

    def tools(self) -> PythonSource:
        """Returns the module's tools, as a source with the plugin's name."""
        return PythonSource(self.name, module=self.module)

    def factories(self, registry: str) -> Mapping[str, Callable[..., Any]]:
        """Returns the module's `SOURCES`, `SHIELDS` or `PROVIDERS`: factories, by their name in `sayso.toml`."""
        return dict(getattr(import_module(self.module), registry, {}))


def installed() -> list[Plugin]:
    """Returns every plugin that is installed in this environment, sorted by name."""
    found = ((point, point.dist) for point in metadata.entry_points(group=GROUP))
    return sorted(
        (Plugin(p.name, p.module, d.name, d.version, d.metadata.json.get("summary", "")) for p, d in found if d),  # type: ignore[arg-type]
        key=lambda plugin: plugin.name,
    )


def find(name: str) -> Plugin:
    """Returns the installed plugin of this name. Raises ConfigError if there is none, or more than one."""
    plugins = installed()
    matches = [plugin for plugin in plugins if plugin.name == name]
    if not matches:
        hint = nearest(name, (plugin.name for plugin in plugins))
        raise ConfigError(f"No plugin {name!r} is installed.{hint} `sayso plugins list` shows those that are.")
    if len(packages := {plugin.package for plugin in matches}) > 1:
        raise ConfigError(f"The packages {' and '.join(sorted(packages))} both offer a plugin {name!r}. Uninstall one.")
    return matches[0]


def extended(known: Mapping[str, Any], plugins: list[Plugin], registry: str) -> dict[str, Any]:
    """Returns the `known` factories together with those that the plugins add. A name that is taken is a ConfigError."""
    merged = dict(known)
    for plugin in plugins:
        for name, factory in plugin.factories(registry).items():
            if merged.setdefault(name, factory) is not factory:
                raise ConfigError(f"The plugin {plugin.name!r} offers {name!r} in {registry}, and that name is taken.")
    return merged
