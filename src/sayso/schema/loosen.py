"""Taking constraints out of a schema, so that it still allows every value that it did."""

from collections.abc import Iterable

from sayso.core.json import JsonObject, dumps
from sayso.schema.references import keeping_references
from sayso.schema.walk import nodes, resolve


def move_to_description(node: JsonObject, keywords: Iterable[str]) -> None:
    """Takes keywords out, and tells the model of them in the description."""
    if moved := {key: node.pop(key) for key in list(keywords) if key in node}:
        node["description"] = f"{node.get('description', '')}\nAlso: {dumps(moved)}".lstrip()


def dangling(root: JsonObject) -> list[JsonObject]:
    """The subschemas whose `$ref` leads nowhere, or to another document. Nothing is ever fetched."""
    return [node for node in nodes(root) if "$ref" in node and resolve(root, node["$ref"]) is None]


def drop_dangling(root: JsonObject) -> None:
    """Lets any value stand where a reference leads nowhere."""
    loosened = dangling(root)
    for node in loosened:
        del node["$ref"]
    relax_around(root, loosened)


def relax_around(root: JsonObject, loosened: list[JsonObject]) -> None:
    """Under `not`, `if` or `oneOf`, a part that now allows more would make the whole allow less. Those give way."""
    if not loosened:
        return
    changed = set(map(id, loosened))
    affected = [
        (node, key)
        for node in nodes(root)
        for key in ("oneOf", "not", "if", "contains")
        if key in node and not changed.isdisjoint(map(id, nodes(root, {key: node[key]}, definitions=False)))
    ]
    with keeping_references(root):
        for node, key in affected:
            if key == "oneOf" and "anyOf" not in node:
                node["anyOf"] = node.pop("oneOf")
            else:
                move_to_description(node, {"if": ("if", "then", "else"), "contains": ("maxContains",)}.get(key, [key]))
