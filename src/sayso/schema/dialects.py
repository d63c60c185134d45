"""Converting drafts 3 to 2019-09, OpenAPI 3.0 and common mistakes of real servers to JSON Schema 2020-12."""

import re

from sayso.core.json import Json, JsonObject, dumps, loads
from sayso.schema.patterns import strict_pattern
from sayso.schema.references import keeping_references, use_pointers
from sayso.schema.walk import BY_NAME, DEFINITIONS, nodes, stated_types

DIALECT = "https://json-schema.org/draft/2020-12/schema"
_OLDER_DRAFT = re.compile(r"https?://json-schema\.org/(?:(?P<numbered>draft-0[3-7]/)|draft/2019-09/)?schema#?")
_ANNOTATIONS = {*DEFINITIONS, "title", "description", "default", "examples", "deprecated", "x-mcp-header"}
_TYPE_NAMES = {"int": "integer", "float": "number", "str": "string", "bool": "boolean", "dict": "object"}
_TYPE_NAMES |= {"list": "array", "tuple": "array"}
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def upgraded(schema: JsonObject) -> JsonObject:
    """Return a copy in JSON Schema 2020-12 that allows the same values. Parts with no clear meaning are kept."""
    root: JsonObject = loads(dumps(schema))
    if any("$dynamicRef" in node or "$recursiveRef" in node for node in nodes(root)):
        return root  # dynamic references need each `$id` kept, and occur only in drafts that the validator reads
    draft = _OLDER_DRAFT.fullmatch(str(root.get("$schema")))
    use_pointers(root)
    with keeping_references(root):
        found = list(nodes(root))
        flagged = {id(node) for node in found if node.get("required") is True}
        for node in found:
            if _OLDER_DRAFT.fullmatch(str(node.get("$schema"))):
                del node["$schema"]
            if draft and draft["numbered"] and "$ref" in node:  # these drafts ignore what stands beside a reference
                for key in node.keys() - _ANNOTATIONS - {"$ref", "nullable"}:
                    del node[key]
            _fix_serializer_slips(node)
            _move_required_flag(node, flagged)
            for rewrite in (
                _normalize_types,
                _convert_bounds,
                _convert_tuples,
                _make_patterns_strict,
                _convert_draft_3,
                _convert_nullable,
            ):
                rewrite(node)
    return root


def _fix_serializer_slips(node: JsonObject) -> None:
    """Drop the null that serializers write for an unset keyword, and read PHP's `[]` as an empty map."""
    for key, value in list(node.items()):
        if value is None and key not in ("const", "default"):
            del node[key]
        elif value == [] and key in BY_NAME:
            node[key] = {}
    if not isinstance(node.get("examples", []), list):
        node["examples"] = [node["examples"]]


def _normalize_types(node: JsonObject) -> None:
    """Standardize type names: Gemini writes capitals, draft 3 has `any`, and people write Python's names."""
    if (stated := stated_types(node)) and all(isinstance(name, str) for name in stated):
        names = list(dict.fromkeys(_TYPE_NAMES.get(name.lower(), name.lower()) for name in stated))
        if "any" in names:
            del node["type"]
        else:
            node["type"] = names if isinstance(node["type"], list) else names[0]


def _move_required_flag(node: JsonObject, flagged: set[int]) -> None:
    """Move `required: true` from properties to their object's list. `flagged` has the `id` of those properties."""
    if isinstance(node.get("required"), bool):
        del node["required"]
    listed, properties = node.get("required", []), node.get("properties")
    if isinstance(listed, list) and all(isinstance(name, str) for name in listed):
        declared = properties.items() if isinstance(properties, dict) else ()
        if names := listed + [name for name, schema in declared if id(schema) in flagged]:
            node["required"] = list(dict.fromkeys(names))


def _convert_bounds(node: JsonObject) -> None:
    for exclusive, bound in _BOUNDS.items():
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)


def _convert_tuples(node: JsonObject) -> None:
    if isinstance(node.get("items"), list):
        if members := node.pop("items"):
            node["prefixItems"] = members
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    node.pop("additionalItems", None)  # it means nothing without a tuple


def _make_patterns_strict(node: JsonObject) -> None:
    if isinstance(node.get("pattern"), str):
        node["pattern"] = strict_pattern(node["pattern"])
    if isinstance(node.get("patternProperties"), dict):
        node["patternProperties"] = {strict_pattern(key): each for key, each in node["patternProperties"].items()}


def _convert_draft_3(node: JsonObject) -> None:
    if "divisibleBy" in node:
        node.setdefault("multipleOf", node.pop("divisibleBy"))
    if "disallow" in node:
        node.setdefault("not", {"type": node.pop("disallow")})
    if isinstance(bases := node.get("extends"), dict | list):
        node.setdefault("allOf", bases if isinstance(node.pop("extends"), list) else [bases])


def _convert_nullable(node: JsonObject) -> None:
    if node.pop("nullable", None) is not True:
        return
    if node.keys() & {"$ref", "allOf", "anyOf", "oneOf", "not", "const"}:
        rest: dict[str, Json] = {key: node.pop(key) for key in list(node) if key not in _ANNOTATIONS}
        node["anyOf"] = [rest, {"type": "null"}]
        return
    if stated_types(node) and "null" not in stated_types(node):
        node["type"] = [*stated_types(node), "null"]
    if isinstance(node.get("enum"), list) and None not in node["enum"]:
        node["enum"].append(None)
