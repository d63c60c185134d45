"""A project's agents: those in `sayso.toml`, and those that were stored through the UI or the API."""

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
from sayso.runtime.changes import AgentChange, agent_leftovers, apply_changes
from sayso.store import Transaction
from sayso.store.repositories import removals
from sayso.store.repositories.versions import ABSENT, Expected

KEYS: dict[str, Any] = {
    "model": str | None,
    **{key: hint for key, hint in get_type_hints(AgentOptions).items() if key not in ("name", "runtime", "output")},
    "tools": Sequence[str],
    "shields": Sequence[dict[str, Any]],
    "budget": dict[str, Any],
}
"""The keys of `[agents.NAME]`, with their types."""


class NoSuchAgent(NotFound, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


def require_name(kind: str, name: str) -> None:
    """Raise ConfigError unless the name of an agent or a source is safe in addresses, patterns and tools' names."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise ConfigError(f"The name of {kind} is up to 64 letters, digits, '_' and '-', starting with a letter.")


def _expected(name: str, version: str | None) -> Expected:
    return Expected("agent", [name], version, f"The agent {name!r}")


class Agents(Mapping[str, Agent]):
    """Agents by name. A stored agent is built again whenever its stored table changes."""

    def __init__(self, runtime: Runtime, enabled: list[plugins.Plugin]) -> None:
        self._runtime, self._plugins = runtime, enabled
        self.declared: dict[str, Table] = {}
        """The tables of the agents in `sayso.toml`."""
        self._built: dict[str, tuple[Table, Agent]] = {}
        runtime.agents.load = self.get

    def declare(self, name: str, table: Table) -> None:
        """Add an agent that `sayso.toml` declares."""
        self._built[name] = table, self._build(name, table)
        self.declared[name] = table

    @property
    def stored(self) -> Mapping[str, JsonObject]:
        """The tables of the stored agents."""
        return self._runtime.store.read(self._runtime.catalog.read_config).agents

    def known_names(self) -> list[str]:
        """Return these agents' names, and those of other agents with runs in the store, such as an application's."""
        return sorted({*self, *self._runtime.store.read(removals.agents_with_runs)})

    def require_known(self, name: str) -> str:
        """Return the name if it is among `known_names`. Raises NotFound."""
        if name not in self and not self._runtime.store.read(partial(removals.has_runs, agent=name)):
            raise self.not_found(name)
        return name

    def save(self, name: str, table: Table, *, by: str | None = None, version: str | None = None) -> None:
        """Check and store an agent's table, if it still has this `version`. A new agent inherits nothing."""
        self._require_undeclared(name)
        agent, store, by = self._build(name, table), self._runtime.store, by or system_user()
        if name not in self.stored and self._has_leftovers(name):
            if not store.read(partial(removals.was_removed, party="agent", name=name)):
                self._runtime.agents.forget(name)
                raise Conflict(
                    f"Another agent named {name!r} has runs, settings or tokens in the store. "
                    f"Choose another name, or remove that agent first: sayso agents remove {name}"
                )
            # Finish a removal that was cut short, or made by release 0.1.0. Spare an agent that was created meanwhile.
            removal.remove_agent(store, name, by, _expected(name, ABSENT))
        self._built[name] = table, agent

        def write(tx: Transaction) -> None:
            _expected(name, version).require(tx)
            apply_changes(store, tx, [AgentChange(name, plain(table))], by)

        store.write(write)

    def remove(self, name: str, *, by: str | None = None, version: str | None = None) -> None:
        """Remove an agent with its switches, settings, tokens and conversations, and cancel its open runs.

        This also cleans up after an agent that was taken out of `sayso.toml` or of an application's code.
        """
        self._require_undeclared(name)
        if name not in self.stored and not self._has_leftovers(name):
            raise self.not_found(name)
        removal.remove_agent(self._runtime.store, name, by or system_user(), _expected(name, version))
        self._runtime.agents.forget(name)
        self._built.pop(name, None)

    def not_found(self, name: str) -> NoSuchAgent:
        """Return the error for an unknown name. It suggests the nearest agent's name."""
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
                or agent_leftovers(tx, name)
                or removal.is_granted(tx, name)
            )
        )

    def __getitem__(self, name: str) -> Agent:
        if name not in self.declared:
            if (table := self.stored.get(name)) is None:
                if self._built.pop(name, None):  # another process has removed it
                    self._runtime.agents.forget(name)
                raise self.not_found(name)
            if name not in self._built or self._built[name][0] != table:
                with within(f"The stored agent {name!r}"):
                    self._built[name] = table, self._build(name, table)
        return self._built[name][1]

    def __contains__(self, name: object) -> bool:
        return name in self.declared or name in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter({**self.declared, **self.stored})

    def __len__(self) -> int:
        return len({**self.declared, **self.stored})

    def _build(self, name: str, table: Table) -> Agent:
        require_name("an agent", name)
        options = checked(table, KEYS)
        options["shields"] = [self._shield(entry) for entry in options.get("shields", ())]
        with within("budget"):
            options["budget"] = build(Budget, options.get("budget", {}))
        self._runtime.agents.forget(name)  # the new agent replaces any that was built from an earlier table
        return Agent(name=name, runtime=self._runtime, **options)

    def _shield(self, table: Table) -> Shield:
        from sayso.shields import SHIELDS  # a project with no shields need not load them

        with within("shields"):
            factory, rest = kind_of(table, plugins.extended(SHIELDS, self._plugins, "SHIELDS"))
            if isinstance(rest.get("model"), str):
                rest["model"] = open_model(rest["model"], base_url=rest.pop("base_url", None))
            shield: Shield = build(factory, rest)
            return shield
