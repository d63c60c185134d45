"""Argument repair, the rules' type check and form fields must read a schema in the same way."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from sayso.core.errors import ConfigError
from sayso.core.values import Caller
from sayso.policy import Facts, Policy
from sayso.schema.view import SchemaView
from sayso.server.ui.fields import fields
from sayso.tools import foreign_parser
from tests.policy.samples import operation, rule

NUMBER, TEXT = {"type": "number"}, {"type": "string"}
EUROS = {"properties": {"euros": NUMBER}}


def with_euros(schema, **beside):
    return {"properties": {"euros": schema}, **beside}


WAYS_TO_DECLARE_EUROS = {
    "dependentSchemas": {"properties": {"card": TEXT}, "dependentSchemas": {"card": EUROS}},
    "dependencies": {"properties": {"card": TEXT}, "dependencies": {"card": EUROS, "other": ["card"]}},
    "then": {"properties": {"card": TEXT}, "if": {"required": ["card"]}, "then": EUROS},
    "allOf": {"allOf": [{"properties": {"card": TEXT}}, EUROS]},
    "a percent-encoded pointer": with_euros({"$ref": "#/$defs/an%20amount"}, **{"$defs": {"an amount": NUMBER}}),
    "a pointer with a slash": with_euros({"$ref": "#/$defs/a~1b"}, **{"$defs": {"a/b": NUMBER}}),
    "a pointer into a list": with_euros({"$ref": "#/$defs/a/anyOf/0"}, **{"$defs": {"a": {"anyOf": [NUMBER, TEXT]}}}),
    "an optional with oneOf": with_euros({"oneOf": [NUMBER, {"type": "null"}]}),
    "a union with false": with_euros({"anyOf": [NUMBER, False]}),
    "a type beside a union of bounds": with_euros(NUMBER | {"anyOf": [{"minimum": 1}, {"maximum": -1}]}),
    "a bound in a conditional": EUROS | {"dependentSchemas": {"card": with_euros({"maximum": 5})}},
    "a base of an open object": {"allOf": [EUROS], "additionalProperties": True},
    "required, with a type for extras": {"properties": {}, "required": ["euros"], "additionalProperties": NUMBER},
    "unevaluatedProperties": {"properties": {}, "required": ["euros"], "unevaluatedProperties": NUMBER},
}


@pytest.mark.parametrize("way", WAYS_TO_DECLARE_EUROS)
class TestEveryReaderFindsTheNumber:
    def test_repair(self, way):
        schema = WAYS_TO_DECLARE_EUROS[way]
        card = {"card": "1"} if "card" in schema.get("properties", ()) else {}
        assert foreign_parser(schema)({"euros": "3", **card}).given == {"euros": 3, **card}

    def test_rules(self, way):
        tool = operation(schema=WAYS_TO_DECLARE_EUROS[way])
        ruling = Policy([rule(approve_when="args.euros / 2 == 1.5")]).ruling(tool)
        assert ruling.judge(Facts({"euros": 3}, Caller())).effect == "ask"
        with pytest.raises(ConfigError, match="cannot be compared"):
            Policy([rule(deny_when="args.euros == '3'")]).check(tool)

    def test_forms(self, way):
        assert {each.name: each.kind for each in fields(WAYS_TO_DECLARE_EUROS[way])}["euros"] == "number"


def test_a_rule_may_name_any_key_that_validation_lets_through():
    schema = {"type": "object", "required": ["order"]}
    assert foreign_parser(schema)({"order": 1, "note": "x"}).given == {"order": 1, "note": "x"}
    Policy([rule(deny_when="args.note == 'x'")]).check(operation(schema=schema))


@pytest.mark.parametrize(("rest", "types"), [({}, None), ({"maxItems": 1}, {"number"}), ({"items": False}, {"number"})])
def test_items_after_a_tuple_may_be_anything_unless_they_are_ruled_out(rest, types):
    assert SchemaView.of({"type": "array", "prefixItems": [NUMBER], **rest}).item.types == types


def test_choices_are_found_through_unions_and_bases():
    either = {"anyOf": [{"const": "EUR"}, {"enum": ["USD", "EUR"]}, {"type": "null"}]}
    assert SchemaView.of(TEXT | {"allOf": [either]}).choices == ["EUR", "USD"]
    assert SchemaView.of({"anyOf": [either, TEXT]}).choices is None


def test_a_union_with_a_billion_paths_is_read():
    levels = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"} for _ in range(10)]} for n in range(9)}
    assert SchemaView.of({"$ref": "#/$defs/0", "$defs": levels | {"9": NUMBER}}).types == {"number"}


def test_a_recursive_schema_has_a_bounded_number_of_views():
    members = [{"properties": {"next": {"$ref": "#"}, key: TEXT}} for key in "ab"]
    view = SchemaView.of({"anyOf": members}).field("next")
    assert view.field("next").field("next") is view


SAMPLES = {"null": None, "boolean": True, "integer": 1, "number": 1.5, "string": "a", "array": [], "object": {}}
LEAVES = st.sampled_from([True, False, {"minimum": 0}, {"enum": ["a", 1]}, *({"type": name} for name in SAMPLES)])
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.dictionaries(
        st.sampled_from(["allOf", "anyOf", "oneOf"]), st.lists(inner, min_size=1, max_size=3)
    ),
    max_leaves=6,
)


@given(SCHEMAS)
def test_every_valid_value_has_one_of_the_types_and_choices(schema):
    view = SchemaView.of(with_euros(schema)).field("euros")
    for name, value in SAMPLES.items():
        if Draft202012Validator(schema).is_valid(value):
            assert view.types is None or name in view.types or (name == "integer" and "number" in view.types)
            assert view.choices is None or value is None or value in view.choices
