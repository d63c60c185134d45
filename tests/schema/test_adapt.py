"""What providers are sent."""

import json

import jsonschema_rs
import pytest

from sayso.core.messages import Request, ToolSpec
from sayso.models import open_model
from sayso.schema.adapt import tool_parameters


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


@pytest.mark.parametrize("prefix", ["openai", "openai-chat", "anthropic", "gemini"])
def test_every_provider_gets_adapted_tools_and_outputs(prefix):
    properties = {"to": {"type": "string", "pattern": "^(?!-)"}, "n": {"type": "integer", "nullable": True}}
    schema, model = {"type": "object", "properties": properties}, open_model(f"{prefix}:m")
    body = model.body(Request(messages=[], output=schema), False, frozenset())
    for sent in (repr(model.spell_tool(ToolSpec("send", "", schema))), repr(body)):
        assert "'pattern':" not in sent and "nullable" not in sent and "['integer', 'null']" in sent
