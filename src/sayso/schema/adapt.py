"""Copies of schemas in the forms that providers and MCP clients accept. Arguments are checked against the original."""

from sayso.core.errors import ConfigError
from sayso.core.json import Json, JsonObject, dumps, loads
from sayso.core.messages import ToolSpec
from sayso.schema.aliases import aliases_for, use_aliases
from sayso.schema.dialects import upgraded
from sayso.schema.loosen import drop_dangling, move_to_description, relax_around
from sayso.schema.patterns import is_portable
from sayso.schema.references import keeping_references
from sayso.schema.walk import COMBINATORS, nodes, resolve, stated_types

_NOT_AT_ROOT = (*COMBINATORS, "not", "enum", "const")


def portable(schema: JsonObject) -> JsonObject:
    """Return a copy in JSON Schema 2020-12, without the parts that make a provider or client refuse every tool."""
    root = upgraded(schema)
    drop_dangling(root)
    relax_around(root, [node for node in list(nodes(root)) if _drop_patterns(node)])
    _inline_root_reference(root)
    with keeping_references(root):
        for node in list(nodes(root)):
            node.pop("$schema", None)
            _replace_booleans(node)
            if "array" in stated_types(node):
                node.setdefault("items", {})
    return root


def tool_parameters(schema: JsonObject, *, root_unions: bool = False) -> JsonObject:
    """Return a tool's portable schema with one plain object at its root.

    With `root_unions`, a union at the root stays as it is, unless an argument needs an alias. Raises ConfigError if the
    schema describes no object.
    """
    root = portable(schema)
    if "object" not in (stated_types(root) or ["object"]):
        raise ConfigError("its schema must describe an object.")
    root |= {"type": "object", "properties": root.get("properties") or {}}
    in_branches = _branch_properties(root)
    if not root_unions or aliases_for([*root["properties"], *in_branches]):
        with keeping_references(root):
            for name, choices in in_branches.items():
                root["properties"].setdefault(name, choices[0] if len(choices) == 1 else {"anyOf": choices})
            move_to_description(root, _NOT_AT_ROOT)
        use_aliases(root)
    return root


def shared_parameters(spec: ToolSpec, *, root_unions: bool = False) -> JsonObject:
    """Return `tool_parameters`, cached for each definition. The caller must not change the result."""
    if (key := f"{__name__}:{root_unions}") not in spec.wire:
        spec.wire[key] = tool_parameters(spec.schema, root_unions=root_unions)
    parameters: JsonObject = spec.wire[key]
    return parameters


def _drop_patterns(node: JsonObject) -> bool:
    """Move the patterns that a provider may refuse into the description. Return whether there were any."""
    keywords = [] if is_portable(node.get("pattern", "")) else ["pattern"]
    if not all(map(is_portable, node.get("patternProperties", ()))):
        keywords += ["patternProperties", "additionalProperties", "unevaluatedProperties"]
    move_to_description(node, keywords)
    return bool(keywords)


def _replace_booleans(node: JsonObject) -> None:
    """Replace the schemas `true` and `false`. They are legal, but the TypeScript MCP client accepts only objects."""
    if properties := node.get("properties"):
        node["properties"] = {
            name: {} if each is True else each for name, each in properties.items() if each is not False
        }
    if isinstance(node.get("items"), bool):
        if node["items"] is False:
            length = len(node.get("prefixItems", ()))
            node["maxItems"] = min(length, node.get("maxItems", length))
        node["items"] = {}


def _inline_root_reference(root: JsonObject) -> None:
    seen = set()
    while "$ref" in root and (reference := root.pop("$ref")) not in seen:
        seen.add(reference)
        if isinstance(target := resolve(root, reference), dict):
            with keeping_references(root):
                root |= _merged(root, loads(dumps(target)))


def _merged(own: JsonObject, other: JsonObject) -> JsonObject:
    merged = other | own
    if "properties" in own and "properties" in other:
        merged["properties"] = other["properties"] | own["properties"]
    if "required" in own and "required" in other:
        merged["required"] = list(dict.fromkeys(other["required"] + own["required"]))
    return merged


def _branch_properties(root: JsonObject) -> dict[str, list[Json]]:
    """Return the distinct schemas that the branches of the root's unions give each property."""
    found: dict[str, list[Json]] = {}
    for branch in nodes(root, keywords=COMBINATORS):
        if branch is root:
            continue
        for name, schema in branch.get("properties", {}).items():
            if schema not in found.setdefault(name, []):
                found[name].append(schema)
    return found
