"""From what a model sends to what a Python tool gets. Annotations here are all text until they are evaluated."""

from __future__ import annotations

import enum
import json
import uuid
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr, field_serializer, field_validator
from pydantic.json_schema import SkipJsonSchema

from sayso.core.errors import InvalidArguments
from sayso.tools import operations_of, tool


def operation(function):
    return operations_of(tool(severity="read-only")(function))[0]


class Colour(enum.Enum):
    RED = "red"


class Line(BaseModel):
    title: str
    count: int = Field(1, ge=1)
    tags: list[str] = []


@operation
def order(
    text: str = "",
    count: int = 0,
    price: float = 0.0,
    rush: bool = False,
    labels: list[str] | None = None,
    either: list[str] | str = "",
    line: Line | None = None,
    colour: Colour = Colour.RED,
    when: datetime | None = None,
): ...


def test_local_and_recursive_types_arrive_as_instances():
    class Size(enum.IntEnum):
        SMALL = 1

    @dataclass
    class Point:
        size: Size

    class Tree(BaseModel, strict=True):
        colour: Colour
        children: list[Tree] = []

    def draw(tree: Tree, at: Point): ...

    parsed = operation(draw).parse({"tree": {"colour": "red", "children": [{"colour": "red"}]}, "at": {"size": 1}})
    assert parsed.values["tree"].children == [Tree(colour=Colour.RED)] and parsed.values["at"].size is Size.SMALL
    assert parsed.json == {
        "tree": {"colour": "red", "children": [{"colour": "red", "children": []}]},
        "at": {"size": 1},
    }


def test_names_that_pydantic_reserves():
    def odd(
        schema: Colour, json: Colour, model_config: Colour, _x: Colour, from_: Annotated[int, Field(alias="from")]
    ): ...

    sent = dict.fromkeys(["schema", "json", "model_config", "_x"], "red") | {"from": 1}
    parsed = operation(odd).parse(sent)
    assert parsed.json == sent and (parsed.values["_x"], parsed.values["from_"]) == (Colour.RED, 1)


def test_schemas_have_no_titles_but_keep_a_property_of_that_name():
    assert json.dumps(order.schema["$defs"]["Line"]["properties"]["title"]) == '{"type": "string"}'
    assert '"title": "' not in json.dumps(order.schema)


def test_a_tool_keeps_the_version_that_release_0_1_0_gave_it():
    """Approvals that wait in a store are bound to the version."""

    def refund(order: str, euros: float = 1, tags: list[str] | None = None, mode: Literal["b", "a"] = "a"):
        """Refund an order.

        Args:
            order: Its number.
        """

    assert operation(refund).version == "3f1029fb816a7a71"


def test_a_parameter_that_the_schema_skips_is_hidden_from_policy_too():
    def send(to: str, key: SkipJsonSchema[str] = "own"): ...

    parsed = operation(send).parse({"to": "a"})
    assert (parsed.json, parsed.values) == ({"to": "a"}, {"to": "a", "key": "own"})


def test_an_integer_never_becomes_infinity():
    def scale(by: dict[str, float], cap: float = float("inf")): ...

    assert operation(scale).parse({"by": {}}).values["cap"] == float("inf")
    with pytest.raises(InvalidArguments, match="'by' is too large"):
        operation(scale).parse({"by": {"a": 10**400}})


@pytest.mark.parametrize(
    ("sent", "read", "repaired"),
    [
        ({"labels": '["late"]'}, {"labels": ["late"]}, ("labels",)),
        ({"count": "5", "text": "5"}, {"count": 5, "text": "5"}, ("count",)),
        ({"rush": "true", "either": '["a"]'}, {"rush": True, "either": '["a"]'}, ("rush",)),
        ({"line": {"title": "[]", "tags": '["[]"]'}}, {"line": {"title": "[]", "tags": ["[]"]}}, ("line.tags",)),
        ({"line": '{"title": "a"}'}, {"line": {"title": "a"}}, ("line",)),
    ],
)
def test_json_in_a_string_is_decoded_only_where_no_string_fits(sent, read, repaired):
    before = json.dumps(sent)
    parsed = order.parse(sent)
    assert (parsed.given, parsed.repaired, json.dumps(sent)) == (read, repaired, before)
    assert order.parse(parsed.given).json == parsed.json


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ({"cont": 1}, "'cont' is not declared. Did you mean 'count'?"),
        ({"line": {"title": "a", "cont": 1}}, "'line.cont' is not declared. Did you mean 'count'?"),
        ({"line": {}}, "'line.title' is required."),
        ({"line": {"title": "a", "count": 0}}, "'line.count': the value is less than the minimum of 1."),
        ({"count": True}, "'count' must be an integer."),
        ({"count": 1.5}, "'count' must be an integer."),
        ({"count": '"5"'}, "'count' must be an integer."),
        ({"rush": "yes"}, "'rush' must be a boolean."),
        ({"rush": 1}, "'rush' must be a boolean."),
        ({"text": 5}, "'text' must be a string."),
        ({"labels": [1]}, "'labels[0]' must be a string."),
        ({"labels": 1}, "'labels' must be an array or null."),
        ({"colour": "blue"}, "'colour' must be one of \"red\"."),
        ({"when": "2024"}, "date-time"),
        ({"when": "2024-13-01"}, "'when'"),
        ({"price": float("inf")}, "too large"),
        ({"price": "1e999"}, "too large"),
        ({"price": 10**400}, "too large"),
        ({"labels": float("nan")}, "not a number"),
        ({"labels": [0] * 30_000}, "Send fewer"),
        ([], "must be a JSON object"),
    ],
)
def test_invalid_arguments_say_what_to_change(sent, message):
    with pytest.raises(InvalidArguments) as caught:
        order.parse(sent)
    assert message in str(caught.value)


def test_messages_are_bounded():
    with pytest.raises(InvalidArguments) as caught:
        order.parse({f"{n}{'x' * 5000}": 1 for n in range(100)})
    assert len(str(caught.value)) < 2100


def test_a_deep_recursive_union_is_refused_without_listing_every_branch():
    class All(BaseModel):
        every: Literal[True]
        of: list[All | Some]

    class Some(BaseModel):
        every: Literal[False]
        of: list[All | Some]

    All.model_rebuild()

    def search(query: All): ...

    query = {"every": True, "of": 1}
    for _ in range(14):
        query = {"every": True, "of": [query]}
    with pytest.raises(InvalidArguments, match="Send fewer"):
        operation(search).parse({"query": query})


def test_policy_sees_what_the_tool_gets():
    class Payment(BaseModel):
        euros: Decimal
        account: str = Field(exclude=True, serialization_alias="other")

        @field_validator("account")
        @classmethod
        def tidy(cls, account):
            if not account:
                raise ValueError("name an account")
            return account.strip().upper()

        @field_serializer("euros")
        def hide(self, euros):
            return 0

    def pay(payment: Payment, pin: SecretStr, key: SecretStr = SecretStr("own"), n: int = 1, x: float = 1): ...  # noqa: B008

    parsed = operation(pay).parse({"payment": {"euros": "12.50", "account": " a "}, "pin": "7", "n": 2.0, "x": 2})
    assert parsed.json == {"payment": {"euros": 12.5, "account": "A"}, "pin": "7", "key": "*" * 10, "n": 2, "x": 2}
    assert [type(parsed.values[name]) for name in "nx"] == [int, float]
    with pytest.raises(InvalidArguments, match=r"'payment\.account': name an account"):
        operation(pay).parse({"payment": {"euros": 1, "account": ""}, "pin": ""})


def test_a_default_that_is_made_anew_is_the_same_when_parsed_again():
    class Ticket(BaseModel):
        id: uuid.UUID = Field(default_factory=uuid.uuid4)
        key: SecretStr = Field(default_factory=lambda: SecretStr("own"))

    def file(tickets: list[Ticket]): ...

    first = operation(file).parse({"tickets": [{}]})
    assert operation(file).parse(first.given).values == first.values
    assert first.values["tickets"][0].key.get_secret_value() == "own" and "own" not in repr((first.given, first.json))


def test_a_tool_cannot_change_the_record_or_a_default():
    def tag(new: list[str], old: list[str] = ["a"]): ...  # noqa: B006

    parsed = (declared := operation(tag)).parse({"new": []})
    for value in parsed.values.values():
        value.append("changed")
    assert parsed.json == declared.parse(parsed.given).values == {"new": [], "old": ["a"]}


KEYS = st.sampled_from([*order.schema["properties"], "title", "tags"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2) | inner.map(json.dumps),
    max_leaves=4,
)


@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_anything_is_either_invalid_or_stable(sent):
    try:
        parsed = order.parse(sent)
    except InvalidArguments as error:
        assert 0 < len(str(error)) < 2100
    else:
        again = order.parse(parsed.given)
        assert (again.json, again.repaired, parsed.json["text"]) == (parsed.json, (), sent.get("text", ""))
