"""Loading a folder with a `sayso.toml` into a runtime and its agents."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sayso import sources
from sayso.agent import Agent
from sayso.agent.delegation import agent_tool
from sayso.core.closing import Closing
from sayso.core.errors import ConfigError, nearest
from sayso.core.limits import Limits
from sayso.core.operation import Operation, Source
from sayso.core.protected import protect
from sayso.core.results import Run, RunUpdate, Update
from sayso.core.settings import Reveal
from sayso.core.threads import blocking
from sayso.core.values import seconds
from sayso.models import PROVIDERS
from sayso.policy import Rule
from sayso.project import plugins
from sayso.project.agents import Agents, require_name
from sayso.project.tables import Table, build, checked, kind_of, read_toml, within
from sayso.runtime import Runtime
from sayso.runtime.credentials import credentials_in
from sayso.store.locations import PROJECT_FILE, default_location, project_folder

KEYS: dict[str, Any] = {
    "plugins": Sequence[str],
    "retention": float | str,
    "limits": dict[str, Any],
    "server": dict[str, Any],
    "sources": dict[str, dict[str, Any]],
    "agents": dict[str, dict[str, Any]],
    "rules": Sequence[dict[str, Any]],
}
"""The top-level keys of `sayso.toml`, and their types."""

SHORTEST_RETENTION = 3600
"""In seconds. Erasing cannot be undone, and whoever writes `6m` or `90` probably means months or days."""

SOURCE_CLASSES = {
    "python": "PythonSource",
    "builtin": "BuiltinSource",
    "mcp": "McpSource",
    "a2a": "A2ASource",
    "llama-stack": "LlamaStackSource",
}
"""The class in `sayso.sources` for each `kind`. They are given by name, so that only those in use are imported."""


@dataclass(frozen=True)
class AgentSource:
    """A source whose one tool calls another agent of the project."""

    name: str
    loaded: Sequence[Operation]

    async def operations(self, reveal: Reveal) -> Sequence[Operation]:
        return self.loaded

    async def aclose(self) -> None:
        """There is nothing to close."""


def read_rules(tables: Table, origin: str) -> list[Rule]:
    """Returns the `[[rules]]` of a file whose tables have been checked against KEYS."""
    rules = []
    for number, table in enumerate(tables.get("rules", ()), 1):
        with within(f"[[rules]] number {number}"):
            if "origin" in table:
                raise ConfigError("There is no key 'origin'.")
            rules.append(Rule(**table, origin=origin))
    return rules


class Project(Closing):
    """The runtime and agents that a `sayso.toml` describes. Get one from `load`.

    `project.runtime` is the runtime, and `project.agents[name]` is an agent. Use the project in `with` or `async with`
    to close it afterwards.
    """

    def __init__(self, file: Path, store: str | os.PathLike[str] | None = None) -> None:
        self.file, self.folder = file, file.parent
        protect(file)
        with within(file):
            self.tables = checked(read_toml(file) if file.exists() else {}, KEYS)
            """The file's content."""
            self.plugins = [plugins.find(name) for name in dict.fromkeys(self.tables.get("plugins", ()))]
            with within("[limits]"):
                limits = build(Limits, self.tables.get("limits", {}))
            rules, retention = read_rules(self.tables, file.name), self.tables.get("retention")
            if retention is not None and seconds(retention) < SHORTEST_RETENTION:
                raise ConfigError(f'A retention of {retention!r} would erase runs within the hour. Write days: "90d".')
            self.runtime = Runtime(
                store or default_location(self.folder), rules=rules, limits=limits, retention=retention
            )
            for credential in credentials_in(self.tables):
                self.runtime.store.secrets.learn(credential)
            self.agents = Agents(self.runtime, self.plugins)
            self.kinds: dict[str, str] = {}
            """Each source's kind, by its name."""
            self._add_sources()
            self._check_rules(rules)
            for name, table in self.tables.get("agents", {}).items():
                with within(f"[agents.{name}]"):
                    self.agents.declare(name, table)

    def _add_sources(self) -> None:
        for plugin in self.plugins:
            with within(f"The plugin {plugin.name!r}"):
                self.runtime.catalog.add([plugin.tools()])
            self.kinds[plugin.name] = "plugin"
        PROVIDERS.update(plugins.extended(PROVIDERS, self.plugins, "PROVIDERS"))
        kinds = plugins.extended({**SOURCE_CLASSES, "agent": self._agent_source}, self.plugins, "SOURCES")
        for name, table in self.tables.get("sources", {}).items():
            with within(f"[sources.{name}]"):
                require_name("a source", name)
                if name in self.kinds:
                    raise ConfigError("A plugin has that name. Rename the source.")
                factory, keys = kind_of(table, kinds)
                self.kinds[name] = next(kind for kind in kinds if kinds[kind] is factory)
                self.runtime.catalog.add([self._source(factory, name, keys)])

    def _source(self, factory: str | Callable[..., Source], name: str, keys: dict[str, Any]) -> Source:
        if factory == "McpSource" and "command" in keys:
            keys["cwd"] = str(self.folder / str(keys.get("cwd", "")))
        make: Callable[..., Source] = getattr(sources, factory) if isinstance(factory, str) else factory
        return build(make, keys, name, folder=self.folder)

    def _agent_source(self, name: str, *, agent: str, description: str = "") -> AgentSource:
        declared = self.tables.get("agents", {})
        if agent not in declared:
            raise ConfigError(f"There is no agent {agent!r} in this file.{nearest(agent, declared)}")
        description = description or str(declared[agent].get("description", ""))
        return AgentSource(name, [agent_tool(partial(self.agents.__getitem__, agent), agent, description, name)])

    def _check_rules(self, rules: list[Rule]) -> None:
        for rule in rules:
            if rule.source not in self.kinds:
                hint = nearest(rule.source, self.kinds) or f" Declare it as [sources.{rule.source}]."
                raise ConfigError(
                    f"The rule {rule.label} names the source {rule.source!r}, which is not declared.{hint}"
                )

    async def _outermost_run(self, run_id: str) -> tuple[str, Agent | None, bool]:
        """Returns the id of the outermost run around this run, that run's agent, and whether a model drives it."""
        start = (await self.runtime.store.load(run_id)).start
        if start.root:
            return await self._outermost_run(start.root)
        name, of_agent = start.caller.agent or "", bool(start.model or start.of_agent)
        if of_agent and name not in self.agents.declared:  # an agent made in the UI is read from the store
            return run_id, await asyncio.to_thread(self.agents.__getitem__, name), bool(start.model)
        return run_id, self.agents[name] if of_agent else None, bool(start.model)

    async def aresume(self, run_id: str) -> Run:
        """Resumes any run, with the agent that it belongs to. For a called agent's run, resumes the outermost run."""
        run_id, agent, _ = await self._outermost_run(run_id)
        return await (agent or self.runtime).aresume(run_id)

    async def astream_resume(self, run_id: str) -> AsyncGenerator[Update, None]:
        """Resumes a run as `aresume` does, and yields its updates."""
        run_id, agent, has_model = await self._outermost_run(run_id)
        if agent is None or not has_model:
            yield RunUpdate.of(await self.aresume(run_id))
            return
        async with aclosing(agent.astream_resume(run_id)) as updates:
            async for update in updates:
                yield update

    resume = blocking(aresume)

    def close(self) -> None:
        """Closes the runtime."""
        self.runtime.close()

    async def aclose(self) -> None:
        """Closes the runtime."""
        await self.runtime.aclose()


def load(path: str | os.PathLike[str] | None = None, *, store: str | os.PathLike[str] | None = None) -> Project:
    """Loads the project in a `sayso.toml` file or its folder. Raises ConfigError if anything in the file is wrong.

    The default is the current folder, or the nearest folder above it that has a `sayso.toml`. `store` replaces the
    project's default store. Loading contacts nobody and does not open the store.
    """
    place = project_folder() if path is None else Path(path).expanduser().absolute()
    if not place.exists():
        raise ConfigError(f"There is no file or folder {place}.")
    return Project(place / PROJECT_FILE if place.is_dir() else place, store)
