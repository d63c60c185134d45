from typing import Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field

from sayso.core.messages import Request, ToolSpec
from sayso.models import open_model, schemas
from sayso.models.chat import output_format
from sayso.schema.walk import nodes


class Line(BaseModel):
    kind: Literal["line"]
    cents: int = Field(ge=1)
    default: str = "none"


class Invoice(BaseModel):
    first: Line = Field(description="The first line.")
    note: str | None = None


class Tree(BaseModel):
    name: str
    children: list["Tree"]


INVOICE = {"first": {"kind": "line", "cents": 0, "default": "x"}, "note": None}


def test_openai_gets_a_closed_schema_with_everything_required():
    wanted = output_format(Invoice.model_json_schema())
    objects = [node for node in nodes(wanted["schema"]) if node.get("type") == "object"]
    assert wanted["strict"] and len(objects) == 2
    assert all(
        node["additionalProperties"] is False and node["required"] == list(node["properties"]) for node in objects
    )
    assert all(len(node) == 1 for node in nodes(wanted["schema"]) if "$ref" in node)
    assert not jsonschema_rs.is_valid(wanted["schema"], INVOICE)
    assert jsonschema_rs.is_valid(wanted["schema"], {**INVOICE, "first": {**INVOICE["first"], "cents": 1}})


def test_bounds_that_anthropic_refuses_become_words():
    body = open_model("anthropic:m").body(Request(messages=[], output=Invoice.model_json_schema()), False, frozenset())
    line = body["output_config"]["format"]["schema"]["$defs"]["Line"]
    assert line["properties"]["cents"] == {"title": "Cents", "type": "integer", "description": 'Also: {"minimum":1}'}
    assert line["required"] == ["kind", "cents"]


@pytest.mark.parametrize("field", [{"type": "object"}, {}, {"type": "array", "prefixItems": [{"type": "string"}]}])
def test_strict_mode_is_not_used_where_it_would_rule_out_answers(field):
    assert output_format({"type": "object", "properties": {"a": field}})["strict"] is False


def test_recursive_output():
    schema = Tree.model_json_schema()
    assert output_format(schema)["strict"] and output_format(schema)["schema"]["type"] == "object"
    assert not open_model("anthropic:m").supports_output_schema(schema)


def test_gemini_gets_recursion_only_through_optional_properties():
    sent = open_model("gemini:m").format_tool(ToolSpec("tree", "", Tree.model_json_schema()))["parametersJsonSchema"]
    assert (sent["required"], sent["$defs"]["Tree"]["required"]) == (["name", "children"], ["name"])


def test_a_union_at_the_root_allows_every_branch():
    branches = [{"properties": {"kind": {"const": kind}, kind: {"type": "string"}}} for kind in ("file", "url")]
    schema = {"oneOf": [branches[0], {"$ref": "#/$defs/a~1b"}], "$defs": {"a/b": branches[1]}}
    sent = schemas.parameters(ToolSpec("open", "", schema), "m")
    assert list(sent["properties"]) == ["kind", "file", "url"] and "oneOf" in sent["description"]
    assert [jsonschema_rs.is_valid(sent, {"kind": kind}) for kind in ("file", "url", "other")] == [True, True, False]


def test_names_and_values_that_look_like_keywords_are_left_alone():
    properties = {"$schema": {"type": "string"}, "$ref": {"default": {"$ref": "x", "type": "array"}}, "any": {}}
    schema = {"type": "object", "properties": {"document": {"type": "object", "properties": properties}}}
    assert schemas.parameters(ToolSpec("odd", "", schema), "m") == schema


def test_references_into_a_union_at_the_root_still_resolve():
    branch = {"properties": {"a": {"type": "integer"}, "b": {"$ref": "#/anyOf/0/properties/a"}}}
    sent = schemas.parameters(ToolSpec("odd", "", {"anyOf": [branch]}), "m")
    assert [jsonschema_rs.is_valid(sent, {"b": value}) for value in (1, "x")] == [True, False]
