"""Removing constraints from a schema in place, so that every value that was allowed is still allowed."""

from collections.abc import Iterable

from sayso.core.json import JsonObject, dumps
from sayso.schema.references import keeping_references
from sayso.schema.walk import EXCEPT_DEFINITIONS, nodes, resolve


def move_to_description(node: JsonObject, keywords: Iterable[str]) -> None:
    """Remove the keywords, and state them in the description so that the model still sees them."""
    if moved := {key: node.pop(key) for key in list(keywords) if key in node}:
        node["description"] = f"{node.get('description', '')}\nAlso: {dumps(moved)}".lstrip()


def dangling(root: JsonObject) -> list[JsonObject]:
    """Return the subschemas whose `$ref` leads nowhere or to another document. Nothing is ever fetched."""
    return [node for node in nodes(root) if "$ref" in node and resolve(root, node["$ref"]) is None]


def drop_dangling(root: JsonObject) -> None:
    """Allow any value where a reference leads nowhere."""
    loosened = dangling(root)
    for node in loosened:
        del node["$ref"]
    relax_around(root, loosened)


def relax_around(root: JsonObject, loosened: list[JsonObject]) -> None:
    """Relax each `not`, `if`, `oneOf` and `contains` that holds one of the `loosened` subschemas.

    Under those keywords, a part that allows more values can make the whole schema allow fewer.
    """
    if not loosened:
        return
    changed = set(map(id, loosened))
    affected = [
        (node, key)
        for node in nodes(root)
        for key in ("oneOf", "not", "if", "contains")
        if key in node and not changed.isdisjoint(map(id, nodes(root, [{key: node[key]}], EXCEPT_DEFINITIONS)))
    ]
    with keeping_references(root):
        for node, key in affected:
            if key == "oneOf" and "anyOf" not in node:
                node["anyOf"] = node.pop("oneOf")
            else:
                move_to_description(node, {"if": ("if", "then", "else"), "contains": ("maxContains",)}.get(key, [key]))
