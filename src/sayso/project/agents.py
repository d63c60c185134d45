"""A project's agents: those in `sayso.toml`, and those that were made in the UI."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, get_type_hints

from sayso.agent import Agent, Budget
from sayso.agent.options import AgentOptions
from sayso.core.errors import ConfigError, Conflict, NotFound, nearest
from sayso.core.json import JsonObject, plain
from sayso.core.shield import Shield
from sayso.models import open_model
from sayso.project import plugins
from sayso.project.tables import Table, build, checked, kind_of, within
from sayso.runtime import Runtime, removal
from sayso.runtime.admin import system_user
from sayso.store import Change, Transaction
from sayso.store.repositories import removals
from sayso.store.repositories.versions import Expected

KEYS: dict[str, Any] = {
    "model": str | None,
    **{key: hint for key, hint in get_type_hints(AgentOptions).items() if key not in ("name", "runtime", "output")},
    "tools": Sequence[str],
    "shields": Sequence[dict[str, Any]],
    "budget": dict[str, Any],
}
"""What `[agents.NAME]` takes."""


class NoSuchAgent(NotFound, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


def require_name(kind: str, name: str) -> None:
    """Names of agents and sources go into addresses, patterns and tools' names."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise ConfigError(f"The name of {kind} is up to 64 letters, digits, '_' and '-', starting with a letter.")


def _expected(name: str, version: str | None) -> Expected:
    return Expected("agent", [name], version, f"The agent {name!r}")


class Agents(Mapping[str, Agent]):
    """Agents by name. One that is stored is made again when its record changes."""

    def __init__(self, runtime: Runtime, enabled: list[plugins.Plugin]) -> None:
        self._runtime, self._plugins = runtime, enabled
        self.declared: dict[str, Table] = {}
        """The tables of the agents in `sayso.toml`."""
        self._made: dict[str, tuple[Table, Agent]] = {}
        runtime.agents.load = self.get

    def declare(self, name: str, table: Table) -> None:
        """Adds an agent of the file's."""
        self._made[name] = table, self._make(name, table)
        self.declared[name] = table

    @property
    def stored(self) -> Mapping[str, JsonObject]:
        """The tables of the agents that were made in the UI."""
        return self._runtime.store.read(self._runtime.catalog.read_config).agents

    def known_names(self) -> list[str]:
        """These agents' names, and those of others that have runs in the store, such as an application's own."""
        return sorted({*self, *self._runtime.store.read(removals.agents_with_runs)})

    def require_known(self, name: str) -> str:
        """Returns the name if it is among `known_names`. Raises NotFound."""
        if name not in self and not self._runtime.store.read(partial(removals.has_runs, agent=name)):
            raise self.not_found(name)
        return name

    def save(self, name: str, table: Table, *, by: str | None = None, version: str | None = None) -> None:
        """Checks and stores an agent's table, over this `version`. A new agent gets nothing of an earlier one."""
        self._require_undeclared(name)
        agent, store, by = self._make(name, table), self._runtime.store, by or system_user()
        if name not in self.stored and self._has_leftovers(name):
            if not store.read(partial(removals.was_removed, party="agent", name=name)):
                self._runtime.agents.forget(name)
                raise Conflict(
                    f"Another agent named {name!r} has runs, settings or tokens in the store. "
                    f"Choose another name, or end that agent first: sayso agents remove {name}"
                )
            removal.remove_agent(store, name, by)  # finishes a removal that was cut short, or made by release 0.1.0
        self._made[name] = table, agent
        shown = {key: value for key, value in plain(table).items() if key not in ("api_key", "headers")}

        def write(tx: Transaction) -> None:
            _expected(name, version).require(tx)
            store.write_changes(tx, [Change("agent", name, table, shown)], by)

        store.write(write)

    def remove(self, name: str, *, by: str | None = None, version: str | None = None) -> None:
        """Removes an agent with its switches, settings, tokens and conversations, and cancels its open runs.

        It also takes the name of an agent that has left `sayso.toml`, or an application's code.
        """
        self._require_undeclared(name)
        if name not in self.stored and not self._has_leftovers(name):
            raise self.not_found(name)
        self._runtime.store.read(_expected(name, version).require)  # before any run is cancelled
        removal.remove_agent(self._runtime.store, name, by or system_user())
        self._runtime.agents.forget(name)
        self._made.pop(name, None)

    def not_found(self, name: str) -> NoSuchAgent:
        """The error for a name that is no agent's, with the nearest that is."""
        known = f"The agents are {', '.join(self)}." if self else "Declare one as [agents.NAME] in sayso.toml."
        return NoSuchAgent(f"There is no agent {name!r}.{nearest(name, self)} {known}")

    def _require_undeclared(self, name: str) -> None:
        if name in self.declared:
            raise Conflict(f"The agent {name!r} is declared in sayso.toml. Change it there.")

    def _has_leftovers(self, name: str) -> bool:
        store = self._runtime.store
        return store.read(
            lambda tx: bool(
                removals.has_runs(tx, name)
                or removals.open_runs(tx, "agent", name)
                or removal.agent_leftovers(store, tx, name)
                or removal.is_granted(tx, name)
            )
        )

    def __getitem__(self, name: str) -> Agent:
        if name not in self.declared:
            if (table := self.stored.get(name)) is None:
                if self._made.pop(name, None):  # another process has removed it
                    self._runtime.agents.forget(name)
                raise self.not_found(name)
            if name not in self._made or self._made[name][0] != table:
                with within(f"The stored agent {name!r}"):
                    self._made[name] = table, self._make(name, table)
        return self._made[name][1]

    def __contains__(self, name: object) -> bool:
        return name in self.declared or name in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter({**self.declared, **self.stored})

    def __len__(self) -> int:
        return len({**self.declared, **self.stored})

    def _make(self, name: str, table: Table) -> Agent:
        require_name("an agent", name)
        options = checked(table, KEYS)
        options["shields"] = [self._shield(entry) for entry in options.get("shields", ())]
        with within("budget"):
            options["budget"] = build(Budget, options.get("budget", {}))
        self._runtime.agents.forget(name)  # it takes the place of the one that an earlier table made
        return Agent(name=name, runtime=self._runtime, **options)

    def _shield(self, table: Table) -> Shield:
        from sayso.shields import SHIELDS  # a project with no shields need not load them

        with within("shields"):
            factory, rest = kind_of(table, plugins.extended(SHIELDS, self._plugins, "SHIELDS"))
            if isinstance(rest.get("model"), str):
                rest["model"] = open_model(rest["model"], base_url=rest.pop("base_url", None))
            shield: Shield = build(factory, rest)
            return shield
