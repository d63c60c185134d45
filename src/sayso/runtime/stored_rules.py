"""Finding the stored rule that a change is meant for, and choosing an id for a new one."""

import os
from collections.abc import Mapping

from sayso.core.errors import Conflict, NotFound
from sayso.core.json import JsonObject, dumps
from sayso.policy import Rule


def definition_of(rule: Rule) -> JsonObject:
    """Returns the rule as it is stored."""
    return rule.model_dump(mode="json", exclude_defaults=True)


def new_id(rule: Rule) -> str:
    return f"{rule.label}~{os.urandom(3).hex()}"


def find(stored: Mapping[str, Rule], source: str, operation: str, rule_id: str | None) -> tuple[str, Rule] | None:
    """Returns the id and the rule that is stored for a source and pattern. Of several, `rule_id` must name one."""
    label = f"{source}.{operation}"
    found = {key: rule for key, rule in stored.items() if (rule.source, rule.operation) == (source, operation)}
    if rule_id is not None:
        if rule_id not in found:
            raise NotFound(f"No rule with the id {rule_id!r} is stored for {label}. It may have been removed.")
        return rule_id, found[rule_id]
    if len(found) > 1:
        listed = "; ".join(f"{key} has {_summary(rule)}" for key, rule in found.items())
        raise Conflict(f"Several rules are stored for {label}, so name one by its id. {listed}.")
    return next(iter(found.items()), None)


def _summary(rule: Rule) -> str:
    return dumps(rule.model_dump(mode="json", exclude_defaults=True, exclude={"source", "operation", "match"}))
