"""A set of rules."""

import re
from collections.abc import Iterable
from functools import cached_property
from weakref import WeakKeyDictionary

from sayso.core.errors import ConfigError
from sayso.core.json import fingerprint
from sayso.core.operation import Operation
from sayso.policy.rule import Rule
from sayso.policy.ruling import Ruling, make_ruling


class Policy:
    """An immutable set of rules. The order of the rules does not matter."""

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self.rules = tuple(rules)
        self._by_prefix: dict[tuple[str, str], list[Rule]] = {}
        for rule in self.rules:
            if not isinstance(rule, Rule):
                raise ConfigError(f"A policy is made of Rule(source=..., operation=...), not {type(rule).__name__}.")
            prefix = rule.operation if rule.exact else re.split(r"[*?]", rule.operation)[0]
            self._by_prefix.setdefault((rule.source, prefix), []).append(rule)
        self._prefix_lengths = sorted({len(prefix) for _, prefix in self._by_prefix})
        self._rulings: WeakKeyDictionary[Operation, Ruling] = WeakKeyDictionary()

    @cached_property
    def version(self) -> str:
        """A short hash of the rules' content."""
        return fingerprint(sorted({rule.canonical_json for rule in self.rules}))[:12]

    def ruling(self, operation: Operation) -> Ruling:
        """Return what the rules say about a tool.

        If a condition does not fit the tool, the ruling denies every call.
        """
        if (ruling := self._rulings.get(operation)) is None:
            ruling = self._rulings[operation] = make_ruling(operation, self._matching(operation))
        return ruling

    def check(self, operation: Operation) -> None:
        """Raise ConfigError if a condition or a limit does not fit the tool's schema."""
        if fault := self.ruling(operation).fault:
            raise ConfigError(fault.reason)

    def unmatched(self, operations: Iterable[Operation]) -> list[Rule]:
        """Return the rules that apply to none of these tools."""
        used = {id(rule) for operation in operations for rule in self._matching(operation)}
        return [rule for rule in self.rules if id(rule) not in used]

    def _matching(self, operation: Operation) -> list[Rule]:
        source, name = operation.source, operation.name
        prefixes = (name[:length] for length in self._prefix_lengths if length <= len(name))
        near = (rule for prefix in prefixes for rule in self._by_prefix.get((source, prefix), ()))
        return [rule for rule in near if rule.matches(source, name)]
