"""Schemas for providers' strict mode for outputs. The other adaptations are in `sayso.schema`."""

from functools import lru_cache

from sayso.core.errors import ConfigError
from sayso.core.json import JsonObject, dumps, loads
from sayso.core.messages import ToolSpec
from sayso.schema.adapt import portable, tool_parameters
from sayso.schema.loosen import move_to_description
from sayso.schema.walk import leads_to, nodes, resolve, stated_types

_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const", "$ref"}
_STRUCTURE |= {"$defs", "definitions", "title", "description"}


def parameters(spec: ToolSpec, model: str) -> JsonObject:
    """Return a tool's schema in the form that every provider accepts. Raises ConfigError, which names the tool."""
    try:
        return tool_parameters(spec.schema)
    except ConfigError as error:
        raise ConfigError(f"{model} cannot take the tool {spec.name!r}: {error}") from None


def strict(schema: JsonObject, keywords: frozenset[str], *, all_required: bool, recursive: bool) -> JsonObject | None:
    """Return the schema for constrained decoding, or None if that would rule out answers that the original allows.

    Constraints other than `keywords` move into descriptions. The result is cached, so the caller must not change it.
    """
    return _strict(dumps(schema), keywords, all_required, recursive)


@lru_cache(maxsize=128)
def _strict(schema: str, keywords: frozenset[str], all_required: bool, recursive: bool) -> JsonObject | None:
    root = portable(loads(schema))
    if not recursive and _is_recursive(root):
        return None
    for node in nodes(root):
        if "oneOf" in node and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")
        untyped = not node.keys() & {"type", "anyOf", "enum", "const", "$ref"}
        if untyped or node.keys() & {"allOf", "prefixItems", "patternProperties"}:
            return None
        if "object" in stated_types(node):
            if node.get("additionalProperties", "properties" not in node) is not False:
                return None
            node["additionalProperties"] = False
            if all_required:
                node["required"] = list(node.setdefault("properties", {}))
        move_to_description(node, [key for key in node if key not in _STRUCTURE and key not in keywords])
        isolate_reference(node)
    return root


def isolate_reference(node: JsonObject) -> None:
    """Wrap a `$ref` in `anyOf` if it has other keywords beside it, which an output's schema does not allow."""
    if "$ref" in node and len(node) > 1:
        node["anyOf"] = [{"$ref": node.pop("$ref")}]


def _is_recursive(root: JsonObject) -> bool:
    """Whether any part of the schema refers back to itself."""
    return any("$ref" in node and leads_to(root, resolve(root, node["$ref"]), node) for node in nodes(root))
