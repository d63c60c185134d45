"""Older dialects, read as their authors meant them."""

import copy
import random

import jsonschema_rs
import pytest

from sayso.core.errors import ConfigError, InvalidArguments
from sayso.schema.adapt import tool_parameters
from sayso.schema.dialects import upgraded
from sayso.tools import foreign_parser

DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 7))
TEXT, NUMBER = {"type": "string"}, {"type": "number"}
CASES = {
    "exclusive minimum": ({"minimum": 0, "exclusiveMinimum": True}, [1], [0]),
    "inclusive maximum": ({"maximum": 5, "exclusiveMaximum": False}, [5], [6]),
    "required": (
        {"required": True, "properties": {"b": {"required": True}, "c": {"required": False}}},
        [{"b": 1}],
        [{}],
    ),
    "required twice": ({"required": ["b", "b"]}, [{"b": 1}], [{}]),
    "tuple": ({"type": "array", "items": [NUMBER, TEXT]}, [[1, "x", None]], [["x", 1]]),
    "closed tuple": ({"type": "array", "items": [NUMBER], "additionalItems": False}, [[1]], [[1, 2]]),
    "pointer into a tuple": ({"items": [NUMBER, {"$ref": "#/properties/a/items/0"}]}, [[1, 2]], [[1, "x"]]),
    "nullable": (TEXT | {"nullable": True}, [None, "x"], [1]),
    "not nullable": (TEXT | {"nullable": False}, ["x"], [None]),
    "nullable enum": (TEXT | {"enum": ["x"], "nullable": True}, [None, "x"], ["y"]),
    "nullable reference": ({"$ref": "#/components/text", "nullable": True}, [None, "x"], [1]),
    "nulls": (TEXT | {"description": None, "enum": None, "examples": "x"}, ["x"], [1]),
    "null constant": ({"const": None}, [None], [1]),
    "empty map": ({"type": "object", "properties": []}, [{}], [1]),
    "type names": ({"type": ["STRING", "int"]}, ["x", 1], [1.5]),
    "draft 3": ({"extends": {"divisibleBy": 2}, "disallow": "string", "type": "any"}, [4], [3, "x"]),
    "pointer as an id": (TEXT | {"$id": "#/properties/a"}, ["x"], [1]),
    "dash in a class": ({"pattern": r"^[\w-.]+$"}, ["a-b.c"], ["a,b"]),
    "range in a class": ({"pattern": r"^[\da-c-]+$"}, ["1b-"], ["d"]),
    "Python's anchors": ({"pattern": r"\Aa{,2}\Z"}, ["", "aa"], ["aaa"]),
    "braces": ({"pattern": r"^{\p{L}{2}}[^]$"}, ["{éa}\n"], ["{a}x"]),
}


def holding(schema):
    return {"type": "object", "properties": {"a": schema}, "components": {"text": {"type": "STRING"}}}


@pytest.mark.parametrize(("schema", "right", "wrong"), CASES.values(), ids=CASES)
def test_right_values_pass_and_wrong_ones_do_not(schema, right, wrong):
    before = copy.deepcopy(schema)
    parse, sent = foreign_parser(holding(schema)), tool_parameters(holding(schema))
    for value in right:
        assert parse({"a": value}).json == {"a": value} and jsonschema_rs.is_valid(sent, {"a": value})
    for value in wrong:
        with pytest.raises(InvalidArguments):
            parse({"a": value})
    assert schema == before


def test_a_property_is_required_though_a_reference_reaches_it_first():
    deep = {"properties": {"b": {"properties": {"c": TEXT | {"required": True}}}}}
    schema = upgraded({"$ref": "#/properties/a/properties/b/properties/c", "properties": {"a": deep}})
    assert schema["properties"]["a"]["properties"]["b"] == {"properties": {"c": TEXT}, "required": ["c"]}


@pytest.mark.parametrize("base", ["https://shop.example/order.json", "urn:shop"])
def test_references_by_id_and_anchor_are_not_taken_for_dangling(base):
    inner = {"$id": "urn:inner", "$defs": {"n": NUMBER}, "items": {"$ref": "#/$defs/n"}}
    properties = {"a": {"$ref": "urn:inner"}, "b": {"$ref": "#word"}, "c": {"$ref": f"{base}#/$defs/n"}}
    schema = {"$id": base, "properties": properties, "$defs": {"a/b c": inner, "n": TEXT | {"$anchor": "word"}}}
    parse = foreign_parser(schema, remote=True)
    parse({"a": [1], "b": "x", "c": "x"})
    for wrong in ({"a": ["x"]}, {"b": 1}, {"c": 1}):
        assert not jsonschema_rs.is_valid(tool_parameters(schema), wrong)
        with pytest.raises(InvalidArguments):
            parse(wrong)


def test_a_reference_that_leads_nowhere_is_forgiven_only_in_a_remote_schema():
    schema = {"properties": {"a": {"oneOf": [{"$ref": "#/$defs/Gone"}, {"$ref": "other.json"}]}, "b": NUMBER}}
    with pytest.raises(ConfigError, match="cannot be used"):
        foreign_parser(schema)
    parse = foreign_parser(schema, remote=True)
    assert parse({"a": [1]}).json == {"a": [1]}
    with pytest.raises(InvalidArguments, match="must be a number"):
        parse({"b": "x"})


def random_value(chance, depth=2):
    kind = chance.randrange(5 if depth else 3)
    if kind == 3:
        return [random_value(chance, depth - 1) for _ in range(chance.randrange(3))]
    if kind == 4:
        return {name: random_value(chance, depth - 1) for name in chance.sample("abc", chance.randrange(3))}
    return chance.choice([None, 0, 1, 2, "a", "-a", ""])


def random_schema(chance, draft, depth=3):
    def inner():
        return random_schema(chance, draft, depth - 1)

    leaves = [
        lambda: {"type": chance.choice(["string", "number", "object", "array"])},
        lambda: {"minimum": 1, "exclusiveMinimum": chance.random() < 0.5 if draft == DRAFT_4 else 1},
        lambda: {"pattern": chance.choice(["^(?!-)", "^a"])},
        lambda: {"required": [chance.choice("abc")]},
        lambda: {"$ref": chance.choice(["#/definitions/pair", "#/definitions/pair/items/1"])},
    ]
    branches = [
        lambda: {"items": [inner(), inner()], "additionalItems": chance.choice([False, inner()])},
        lambda: {"properties": {"a": inner(), "b": inner() if draft == DRAFT_4 else chance.random() < 0.5}},
        lambda: {"patternProperties": {"^(?!a)": inner()}, "additionalProperties": False},
        lambda: {chance.choice(["anyOf", "oneOf", "allOf"]): [inner(), inner()]},
        lambda: {"not": inner()},
    ]
    first, second = chance.sample(leaves + branches * 2 if depth else leaves, 2)
    return first() | second()


@pytest.mark.parametrize("draft", [DRAFT_4, DRAFT_7])
def test_upgrading_changes_no_verdict_and_adapting_refuses_nothing_more(draft):
    chance, allowed = random.Random(7), 0
    for _ in range(400):
        pair = {"items": [dict(NUMBER), {"pattern": "^(?!-)"}]}
        schema = {"$schema": draft, "definitions": {"pair": pair}, **random_schema(chance, draft), "type": "object"}
        if "$ref" in schema:
            continue
        # Flattening a union is left out: it gives a property its type also in the branches that do not declare it.
        copies = schema, upgraded(schema), tool_parameters(schema, root_unions=True)
        true, new, sent = map(jsonschema_rs.validator_for, copies)
        jsonschema_rs.validator_for(tool_parameters(schema))
        for _ in range(30):
            value = {name: random_value(chance) for name in chance.sample("abc", chance.randrange(3))}
            assert new.is_valid(value) == true.is_valid(value), (schema, value)
            assert sent.is_valid(value) or not true.is_valid(value), (schema, value)
            allowed += true.is_valid(value)
    assert allowed > 1000
