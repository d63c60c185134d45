"""Finding the subschemas of a JSON Schema, and what its references point at."""

from collections.abc import Iterator
from urllib.parse import unquote

from sayso.core.json import Json, JsonObject

DEFINITIONS = ("$defs", "definitions")
UNIONS = ("allOf", "anyOf", "oneOf")
BY_NAME = frozenset({*DEFINITIONS, "properties", "patternProperties", "dependentSchemas", "dependencies"})
"""Keywords whose value maps names to schemas."""
NESTED = frozenset(
    {*UNIONS, "not", "if", "then", "else", "extends", "contentSchema"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
"""Keywords whose value is a schema, or a list of schemas."""


def children(node: JsonObject, *, definitions: bool = True) -> list[JsonObject]:
    """The schemas directly inside this one. A property that is named like a keyword is not taken for one."""
    found: list[Json] = []
    for key, value in node.items():
        if key in NESTED:
            found += value if isinstance(value, list) else [value]
        elif key in BY_NAME and isinstance(value, dict) and (definitions or key not in DEFINITIONS):
            found += value.values()
    return [child for child in found if isinstance(child, dict)]


def nodes(root: JsonObject, start: Json = None, *, definitions: bool = True) -> Iterator[JsonObject]:
    """Each schema in the root, or in its part `start`, and all that they refer to: once each, parents first.

    The caller may change a schema before it asks for the next.
    """
    waiting, seen = [root if start is None else start], {}
    for node in waiting:
        if isinstance(node, dict) and id(node) not in seen:
            seen[id(node)] = node
            yield node
            waiting += children(node, definitions=definitions)
            if "$ref" in node:
                waiting.append(resolve(root, node["$ref"]))


def resolve(root: JsonObject, reference: Json) -> Json:
    """The schema that a pointer such as `#/$defs/name` leads to, or None."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    target: Json = root
    try:
        for step in unquote(reference).split("/")[1:]:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return target if isinstance(target, dict | bool) else None


def leads_to(root: JsonObject, start: Json, goal: JsonObject) -> bool:
    """Whether `goal` is in `start`, or in anything that it refers to."""
    return start is not None and any(node is goal for node in nodes(root, start, definitions=False))


def types(node: JsonObject) -> list[Json]:
    """The types that a schema states, if any."""
    stated = node.get("type", [])
    return stated if isinstance(stated, list) else [stated]
