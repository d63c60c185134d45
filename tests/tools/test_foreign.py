"""Schemas that someone else wrote."""

import json
import socket

import jsonschema
import pytest

from sayso.core.errors import ConfigError, InvalidArguments
from sayso.tools import Tool, foreign_parser

CENTS = {"cents": {"type": "integer"}}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "properties": CENTS},
        {"properties": CENTS, "$schema": "http://json-schema.org/draft-07/schema#"},
        {"$ref": "#/$defs/A", "$defs": {"A": {"type": "object", "properties": CENTS}}},
        {"type": "object", "anyOf": [{"properties": CENTS}, {"required": ["all"]}]},
    ],
)
def test_an_undeclared_argument_is_invalid(schema):
    assert foreign_parser(schema)({"cents": 1}).values == {"cents": 1}
    with pytest.raises(InvalidArguments, match=r"'cent' is not declared\. Did you mean 'cents'"):
        foreign_parser(schema)({"cent": 1})


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "object"},
        {"properties": CENTS, "additionalProperties": True},
        {"properties": CENTS, "additionalProperties": {"type": "integer"}},
        {"properties": CENTS, "patternProperties": {"^c": {}}},
    ],
)
def test_extras_pass_where_the_schema_wants_them(schema):
    assert foreign_parser(schema)({"cent": 1}).values == {"cent": 1}


def test_defaults_are_for_policy_only():
    row = {"type": "object", "properties": {"n": {"default": 1}, "rows": {"type": "array", "items": {"$ref": "#"}}}}
    parsed = foreign_parser(row)({"rows": '[{}, {"n": 2}]'})
    assert parsed.json == {"n": 1, "rows": [{"n": 1}, {"n": 2}]}
    assert parsed.values == parsed.given == {"rows": [{}, {"n": 2}]} and parsed.repaired == ("rows",)


def test_a_string_that_any_member_of_a_union_allows_is_kept():
    members = [{"type": "object", "properties": CENTS}, {"type": "object", "additionalProperties": {"type": "string"}}]
    parse = foreign_parser({"properties": {"a": {"anyOf": members}, "any": {}, **CENTS}})
    assert parse({"a": {"cents": "1"}, "any": "1", "cents": "1"}).given == {"a": {"cents": "1"}, "any": "1", "cents": 1}


@pytest.mark.parametrize(
    "schema",
    [
        False,
        {"type": "string"},
        {"type": "record"},
        {"$defs": {"unused": {"$ref": "#/parts/a"}}, "parts": {"a": {"properties": "b"}}},
        {"properties": {"a": {"pattern": "("}}},
        {"properties": {"a": {"$ref": "#/$defs/gone"}}},
        {"required": ["a"], "additionalProperties": False},
    ],
)
def test_an_impossible_schema_is_refused(schema):
    with pytest.raises(ConfigError, match="Tool odd: The schema"):
        Tool.from_schema("odd", "", schema, lambda **_: None, severity="read-only")


def test_references_are_not_fetched(tmp_path):
    (tmp_path / "a.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for address in (f"http://127.0.0.1:{server.getsockname()[1]}/a.json", (tmp_path / "a.json").as_uri()):
            with pytest.raises(ConfigError):
                foreign_parser({"properties": {"a": {"$ref": address}}})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def standard(schema):
    """BFCL's own type names as JSON Schema's."""
    if isinstance(schema, list):
        return [standard(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    fixed = {key: standard(value) for key, value in schema.items() if (key, value) != ("type", "any")}
    if isinstance(name := fixed.get("type"), str):
        fixed["type"] = {"dict": "object", "float": "number", "tuple": "array"}.get(name, name)
    return fixed


def declared(name, schema):
    return Tool.from_schema(name, "", schema, lambda **sent: sent, severity="read-only")


def test_every_github_tool_loads(public_data):
    definitions = lines(public_data / "github-mcp" / "tools.jsonl")
    assert len({declared(d["name"], d["inputSchema"]).wire_name for d in definitions}) == 117


def test_every_bfcl_tool_loads_and_agrees_with_another_validator(public_data):
    folder = public_data / "bfcl"
    answers = {a["id"]: a["ground_truth"] for path in (folder / "possible_answer").glob("*.json*") for a in lines(path)}
    cases = [case for path in folder.glob("*.json*") for case in lines(path)]
    assert len(cases) == 1000
    for case in cases:
        tools = {f["name"]: declared(f["name"], standard(f["parameters"])) for f in case["function"]}
        for name, accepted in (call for calls in answers[case["id"]] for call in calls.items()):
            sent = {key: values[0] for key, values in accepted.items() if values and values[0] != ""}
            judge = jsonschema.Draft202012Validator(tools[name].schema | {"additionalProperties": False})
            try:
                parsed = tools[name].parse(sent)
            except InvalidArguments:
                assert not judge.is_valid(sent)
            else:
                assert judge.is_valid(parsed.values) and (parsed.values == sent) == judge.is_valid(sent)
