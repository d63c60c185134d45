"""Aliases for argument names such as `$filter` or `page[size]`, which make Anthropic refuse the whole request."""

import re
from collections.abc import Iterable

from sayso.core.json import JsonObject, dumps, fingerprint
from sayso.schema.loosen import move_to_description
from sayso.schema.references import keeping_references
from sayso.schema.walk import nodes

_LEGAL = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_NAMING_PROPERTIES = ("if", "then", "else", "dependencies", "dependentRequired", "dependentSchemas", "propertyNames")


def aliases_for(names: Iterable[str]) -> dict[str, str]:
    """Return an alias for each name that needs one. An alias ends in a hash, so it cannot clash with another name."""
    return {
        name: f"{'_'.join(re.findall('[A-Za-z0-9]+', name))[:57] or 'argument'}_{fingerprint(name)[:6]}"
        for name in names
        if not _LEGAL.fullmatch(name)
    }


def use_aliases(root: JsonObject) -> None:
    """Rename the root's properties that need an alias, in place. Providers accept any name further down."""
    if not (aliases := aliases_for(root["properties"])):
        return
    if recursive := [node for node in nodes(root) if node.get("$ref") == "#"]:
        original = {key: value for key, value in root.items() if key != "$defs"}
        root.setdefault("$defs", {})["whole_arguments"] = original
        for node in recursive:
            node["$ref"] = "#/$defs/whole_arguments"
    with keeping_references(root):
        root["properties"] = {
            aliases.get(name, name): _with_original_name(schema, name) if name in aliases else schema
            for name, schema in root["properties"].items()
        }
        if "required" in root:
            root["required"] = [aliases.get(name, name) for name in root["required"]]
        move_to_description(root, _NAMING_PROPERTIES)


def _with_original_name(schema: JsonObject, name: str) -> JsonObject:
    return {**schema, "description": f"Stands for {dumps(name)}. {schema.get('description', '')}".rstrip()}
