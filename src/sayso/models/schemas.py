"""Copies of JSON Schemas in the shapes that providers take. Arguments are still checked against the original."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from urllib.parse import unquote

from sayso.core.errors import ConfigError
from sayso.core.json import Json, JsonObject, dumps, fingerprint, loads
from sayso.core.messages import ToolSpec

_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_UNIONS = ("allOf", "anyOf", "oneOf")
_NESTED = (*_UNIONS, "items", "prefixItems", "additionalProperties", "contains", "not", "if", "then", "else")
_NOT_AT_ROOT = (*_UNIONS, "not", "enum", "const")
_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const", "$ref"}
_STRUCTURE |= {"$defs", "definitions", "title", "description"}


def nodes(schema: Json, *, definitions: bool = True) -> Iterator[JsonObject]:
    """The schema and all schemas in it, parents first. A property that is named like a keyword is not taken for one."""
    if isinstance(schema, list):
        for item in schema:
            yield from nodes(item, definitions=definitions)
    elif isinstance(schema, dict):
        yield schema
        for key, value in list(schema.items()):
            if key in _NESTED:
                yield from nodes(value, definitions=definitions)
            elif key in _BY_NAME and isinstance(value, dict) and (definitions or key not in ("$defs", "definitions")):
                yield from nodes(list(value.values()), definitions=definitions)


def resolve(root: JsonObject, reference: str) -> Json:
    """What a `$ref` points at, or None if that is not in the schema."""
    if reference != "#" and not reference.startswith("#/"):
        return next((node for node in nodes(root) if reference in (node.get("$id"), f"#{node.get('$anchor')}")), None)
    target: Json = root
    try:
        for step in unquote(reference).split("/")[1:]:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return target


def leads_to(root: JsonObject, start: Json, goal: JsonObject) -> bool:
    """Whether `goal` is in `start`, or in anything that it refers to."""
    waiting, seen = [start], set()
    while waiting:
        for node in nodes(waiting.pop(), definitions=False):
            if node is goal:
                return True
            if (reference := node.get("$ref")) and reference not in seen:
                seen.add(reference)
                waiting.append(resolve(root, reference))
    return False


def _is_recursive(root: JsonObject) -> bool:
    """Whether any part of the schema refers back to itself."""
    return any("$ref" in node and leads_to(root, resolve(root, node["$ref"]), node) for node in nodes(root))


def portable(schema: JsonObject) -> JsonObject:
    """A copy with no `$schema`, no `$ref` at its root, and `items` in every array."""
    root: JsonObject = loads(dumps(schema))
    if "$ref" in root and isinstance(target := resolve(root, root["$ref"]), dict):
        del root["$ref"]
        root = _merged(root, loads(dumps(target)))
    for node in nodes(root):
        node.pop("$schema", None)
        if "array" in _types(node):
            node.setdefault("items", {})
    return root


def parameters(spec: ToolSpec, model: str) -> JsonObject:
    """A tool's schema with one plain object at its root, as every provider wants it."""
    root = portable(spec.schema)
    if "object" not in (_types(root) or ["object"]):
        raise ConfigError(f"{model} cannot take the tool {spec.name!r}: its schema must describe an object.")
    for node in nodes(root):
        if "$ref" in node and resolve(root, node["$ref"]) is None:
            raise ConfigError(
                f"{model} cannot take the tool {spec.name!r}: its schema refers to {node['$ref']!r}, "
                "which is not in it. Put that definition under $defs."
            )
    root = {**root, "type": "object", "properties": root.get("properties") or {}}
    _rescue_references(root)
    for name, choices in _branch_properties(root, root, set()).items():
        root["properties"].setdefault(name, choices[0] if len(choices) == 1 else {"anyOf": choices})
    _into_words(root, lambda key: key in _NOT_AT_ROOT)
    return root


def strict(schema: JsonObject, keywords: frozenset[str], *, all_required: bool, recursive: bool) -> JsonObject | None:
    """The schema for constrained decoding, or None if that would rule out answers which the original allows.

    Constraints other than these keywords move into descriptions. The result is shared: do not change it.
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
        if "object" in _types(node):
            if node.get("additionalProperties", "properties" not in node) is not False:
                return None
            node["additionalProperties"] = False
            if all_required:
                node["required"] = list(node.setdefault("properties", {}))
        _into_words(node, lambda key: key not in _STRUCTURE and key not in keywords)
        isolate_reference(node)
    return root


def isolate_reference(node: JsonObject) -> None:
    """In an output's schema, a `$ref` may have nothing beside it."""
    if "$ref" in node and len(node) > 1:
        node["anyOf"] = [{"$ref": node.pop("$ref")}]


def _types(node: JsonObject) -> list[str]:
    kind = node.get("type", [])
    return kind if isinstance(kind, list) else [kind]


def _merged(own: JsonObject, other: JsonObject) -> JsonObject:
    merged = other | own
    if "properties" in own and "properties" in other:
        merged["properties"] = other["properties"] | own["properties"]
    if "required" in own and "required" in other:
        merged["required"] = list(dict.fromkeys(other["required"] + own["required"]))
    return merged


def _rescue_references(root: JsonObject) -> None:
    """Moves to `$defs` whatever is referred to inside the keywords that the root is about to lose."""
    for node in list(nodes(root)):
        if (reference := node.get("$ref", "")).startswith(tuple(f"#/{key}/" for key in _NOT_AT_ROOT)):
            name = f"part_{fingerprint(reference)[:8]}"
            root.setdefault("$defs", {})[name] = resolve(root, reference)
            node["$ref"] = f"#/$defs/{name}"


def _branch_properties(root: JsonObject, node: JsonObject, seen: set[int]) -> dict[str, list[Json]]:
    """Every schema that the branches of a union give each property."""
    found: dict[str, list[Json]] = {}
    branches = [branch for key in _UNIONS for branch in node.get(key, ())]
    for branch in [*branches, *([resolve(root, node["$ref"])] if "$ref" in node else [])]:
        if isinstance(branch, dict) and id(branch) not in seen:
            seen.add(id(branch))
            own = [(name, [schema]) for name, schema in branch.get("properties", {}).items()]
            for name, schemas in [*own, *_branch_properties(root, branch, seen).items()]:
                choices = found.setdefault(name, [])
                choices += [schema for schema in schemas if schema not in choices]
    return found


def _into_words(node: JsonObject, unwanted: Callable[[str], bool]) -> None:
    """Takes keywords out, and tells the model of them in the description."""
    if moved := {key: node.pop(key) for key in list(node) if unwanted(key)}:
        node["description"] = f"{node.get('description', '')}\nAlso: {dumps(moved)}".lstrip()
