"""What providers are sent."""

import json
import re

import jsonschema_rs
import pytest

from sayso import tool
from sayso.core.messages import Request, ToolSpec
from sayso.models import open_model
from sayso.schema.adapt import tool_parameters
from sayso.tools import operations_of


def adapted(schema):
    return tool_parameters({"properties": {"a": schema}})["properties"].get("a")


@pytest.mark.parametrize("pattern", ["^(?!-)", "a(?=b)", "(?<=a)b", "(?<!a)b", r"(a)\1", r"\p{L}", r"\\(?=a)"])
def test_a_pattern_that_providers_refuse_becomes_words(pattern):
    words = f"Mail.\nAlso: {json.dumps({'pattern': pattern}, separators=(',', ':'))}"
    assert adapted({"pattern": pattern, "description": "Mail."}) == {"description": words}


@pytest.mark.parametrize("pattern", ["^(?:a|b)$", "(?<name>a)", r"\(?=", r"\\p"])
def test_other_patterns_stay(pattern):
    assert adapted({"pattern": pattern}) == {"pattern": pattern}


def test_booleans_and_references_that_lead_nowhere():
    assert [adapted(each) for each in (True, False, {"$ref": "#/$defs/Gone"})] == [{}, None, {}]
    assert adapted({"$ref": "other.json", "description": "Kept."}) == {"description": "Kept."}


def test_a_reference_to_a_dropped_property_still_resolves():
    sent = tool_parameters({"properties": {"a": False, "b": {"$ref": "#/properties/a"}}})
    assert not jsonschema_rs.is_valid(sent, {"b": 1})


@pytest.mark.parametrize("root_unions", [False, True])
def test_only_names_at_the_root_get_aliases(root_unions):
    names = ["$top", "top", "page[size]", "größe", "城市", "x" * 65, ""]
    schema = {"properties": {name: {} for name in names} | {"next": {"$ref": "#"}}, "required": ["$top"]}
    sent = tool_parameters({**schema, "anyOf": [{"required": ["$top"]}]}, root_unions=root_unions)
    top, *others = sent["properties"]
    assert len(others) == len(names) and all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in (top, *others))
    assert "$top" in sent["properties"][top]["description"]
    assert jsonschema_rs.is_valid(sent, {top: 1, "next": {"$top": 2}})
    assert not jsonschema_rs.is_valid(sent, {top: 1, "next": {top: 2}})


def test_a_function_takes_its_parameter_under_the_alias():
    @tool(severity="read-only")
    def scale(größe: int) -> int:
        """Scale."""
        return größe

    (operation,) = operations_of(scale)
    (alias,) = tool_parameters(operation.schema)["properties"]
    assert alias.isascii() and operation.parse({alias: 3}).json == {"größe": 3}


@pytest.mark.parametrize("prefix", ["openai", "openai-chat", "anthropic", "gemini"])
def test_every_provider_gets_adapted_tools_and_outputs(prefix):
    properties = {"to": {"type": "string", "pattern": "^(?!-)"}, "n": {"type": "integer", "nullable": True}}
    schema, model = {"type": "object", "properties": properties}, open_model(f"{prefix}:m")
    body = model.body(Request(messages=[], output=schema), False, frozenset())
    for sent in (repr(model.format_tool(ToolSpec("send", "", schema))), repr(body)):
        assert "'pattern':" not in sent and "nullable" not in sent and "['integer', 'null']" in sent
