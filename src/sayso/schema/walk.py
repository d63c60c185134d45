"""Walking a JSON Schema: its subschemas, the targets of its references, and the schemas that apply to one value."""

from collections.abc import Collection, Iterable, Iterator
from urllib.parse import unquote

from sayso.core.json import Json, JsonObject

DEFINITIONS = ("$defs", "definitions")
COMBINATORS = ("allOf", "anyOf", "oneOf")
IN_PLACE = (*COMBINATORS, "then", "else", "dependentSchemas", "dependencies")
"""Keywords whose subschemas describe the same value as the schema that holds them."""
BY_NAME = frozenset({*DEFINITIONS, "properties", "patternProperties", "dependentSchemas", "dependencies"})
"""Keywords whose value maps names to schemas."""
NESTED = frozenset(
    {*COMBINATORS, "not", "if", "then", "else", "extends", "contentSchema"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
"""Keywords whose value is a schema, or a list of schemas."""
ALL_KEYWORDS = BY_NAME | NESTED
EXCEPT_DEFINITIONS = ALL_KEYWORDS.difference(DEFINITIONS)
"""A walk over these keywords reaches a definition only through a reference to it."""


def children(node: JsonObject, keywords: Collection[str] = ALL_KEYWORDS) -> list[JsonObject]:
    """Return the schemas directly under these keywords. A property that is named like a keyword is not a keyword."""
    found: list[Json] = []
    for key, value in node.items():
        if key not in keywords:
            continue
        if key in NESTED:
            found += value if isinstance(value, list) else [value]
        elif isinstance(value, dict):
            found += value.values()
    return [child for child in found if isinstance(child, dict)]


def nodes(
    root: JsonObject, start: Iterable[Json] | None = None, keywords: Collection[str] = ALL_KEYWORDS
) -> Iterator[JsonObject]:
    """Yield every schema that `keywords` and `$ref` lead to from `start`, by default the root.

    Each schema is yielded once, parents first. The caller may change a schema before it asks for the next.
    """
    waiting, seen = [root] if start is None else list(start), {}
    for node in waiting:
        if isinstance(node, dict) and id(node) not in seen:
            seen[id(node)] = node
            yield node
            waiting += children(node, keywords)
            if "$ref" in node:
                waiting.append(resolve(root, node["$ref"]))


def resolve(root: JsonObject, reference: Json) -> Json:
    """Return the schema that a pointer such as `#/$defs/name` leads to, or None."""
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
    """Whether `goal` is inside `start`, or inside anything that `start` refers to."""
    return any(node is goal for node in nodes(root, [start], EXCEPT_DEFINITIONS))


def stated_types(node: JsonObject) -> list[Json]:
    """Return the types in a schema's own `type` keyword."""
    stated = node.get("type", [])
    return stated if isinstance(stated, list) else [stated]
