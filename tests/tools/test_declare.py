"""Declaring tools, finding them, and calling what was declared."""

import dataclasses
import functools
import gc
import inspect
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterable
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from sayso.core.errors import ConfigError
from sayso.core.operation import Invocation
from sayso.core.settings import Settings
from sayso.core.values import Context
from sayso.tools import Tool, declared_methods, is_tool, operations_of, tool, unclassified

read = tool(severity="read-only")


class Payments(Settings):
    currency: str = "EUR"


def one(thing):
    (operation,) = operations_of(thing)
    return operation


def invocation(operation, **arguments):
    return Invocation(operation.parse(arguments).values, Context(user="u1", call_id="c1"), {Payments: Payments()})


async def call(thing, **arguments):
    return await one(thing).run(invocation(one(thing), **arguments))


async def test_a_function_stays_as_it_was_and_runs_on_a_labelled_thread():
    @tool(severity="Read_Only", timeout="2m", cache_for="1h", address="url")
    def fetch(url: str, /, ctx: Context | None, settings: Payments, *, tries: int = 2):
        """Fetch a page."""
        return url, ctx and ctx.user, settings.currency, tries, threading.current_thread().name

    operation = one(fetch)
    assert fetch("a", None, Payments())[:4] == ("a", None, "EUR", 2)
    assert list(inspect.signature(fetch).parameters) == ["url", "ctx", "settings", "tries"]
    assert await call(fetch, url="b") == ("b", "u1", "EUR", 2, "sayso tool")
    assert (operation.severity, operation.timeout, operation.cache_for) == ("read-only", 120, 3600)
    assert (operation.description, operation.settings, operation.origin) == ("Fetch a page.", (Payments,), fetch)
    assert operation.schema == {
        "type": "object",
        "properties": {"url": {"type": "string"}, "tries": {"type": "integer", "default": 2}},
        "required": ["url"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    order: The order's\n        number.\n    cents (int): How much.",
        "Parameters\n----------\norder : str\n    The order's number.\ncents : int\n    How much.",
        ":param order: The order's\n    number.\n:param int cents: How much.",
    ],
)
def test_docstring_styles(section):
    def refund(order: str, cents: int, note: Annotated[str, Field(description="Why.")]): ...

    notes = "Notes\n-----\nIt is final." if "---" in section else "Note:\n    It is final."
    refund.__doc__ = f"Refund an order.\n\nAsk first.\n\n{section}\n\n{notes}"
    operation = one(read(refund))
    assert operation.description == f"Refund an order.\n\nAsk first.\n\n{notes}"
    words = [field["description"] for field in operation.schema["properties"].values()]
    assert words == ["The order's number.", "How much.", "Why."]


def fine(order: str, cents: int = 0): ...
def BadName(): ...
def bare(order): ...
def starred(*orders: str): ...
def keyworded(**orders: str): ...
def opaque(order: str, connection: socket.socket): ...
def undefined(order: "Missing"): ...  # noqa: F821
def smuggled(contexts: list[Context]): ...
def lazy(orders: Iterable[str]): ...
def handmade(order: Annotated[str, Field(json_schema_extra={"pattern": "("})]): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (fine, {"severity": None}, r'Tool fine: It has no severity. Write @tool\(severity="..."\)'),
        (fine, {"severity": "readonley"}, "Did you mean 'read-only'"),
        (fine, {"idempotant": True}, "Did you mean 'idempotent'"),
        (fine, {"requires_approval": "no"}, "True or False"),
        (fine, {"timeout": 0}, "not a duration"),
        (fine, {"severity": "destructive", "cache_for": 5}, "read-only"),
        (fine, {"address": "url"}, "no 'url'"),
        (fine, {"describe_action": lambda cent=0: ""}, "describe_action takes 'cent'.*Did you mean 'cents'"),
        (fine, {"describe_action": "Refund"}, "must be a function"),
        (fine, {"reconcile": lambda key: ""}, "reconcile takes 'key'"),
        (fine, {"enabled": lambda ctx, order: True}, "only `ctx: Context`"),
        (fine, {"enabled": fine}, "only `ctx: Context`"),
        (BadName, {}, 'name="bad_name"'),
        (lambda: 1, {}, "must match"),
        (bare, {}, "`order: str`"),
        (starred, {}, r"\*orders"),
        (keyworded, {}, r"\*\*orders"),
        (opaque, {}, "'connection' has no JSON form"),
        (undefined, {}, "'order' cannot be evaluated.*Missing"),
        (smuggled, {}, "would let the model supply a Context"),
        (lazy, {}, "'orders' has no JSON form"),
        (handmade, {}, "schema cannot be used"),
        (generator, {}, "Return a list"),
        (Payments, {}, r"class Name\(Tool"),
    ],
)
def test_a_wrong_declaration_fails_at_once_with_the_fix(function, options, message):
    with pytest.raises(ConfigError, match=message) as caught:
        tool(**{"severity": "read-only", **options})(function)
    assert "\n" not in str(caught.value)


def test_the_decorator_needs_its_parentheses():
    with pytest.raises(ConfigError, match=r"Tool fine.*@tool\(severity="):
        tool(fine)


async def test_hooks_take_any_of_the_parameters():
    async def happened(ctx, settings: Payments, cents):
        return [ctx.call_id, settings.currency, cents]

    hooks = {"describe_action": lambda order: f"Refund {order}", "reconcile": happened}
    operation = one(tool(severity="destructive", enabled=lambda who: who.user, **hooks)(fine))
    assert await operation.describe_action(invocation(operation, order="A1")) == "Refund A1"
    assert await operation.reconcile(invocation(operation, order="A1")) == ["c1", "EUR", 0]
    assert operation.settings == (Payments,)
    assert [await operation.enabled(Context(user=user)) for user in ("u1", None)] == [True, False]
    assert await one(tool(severity="read-only", enabled=lambda: True)(fine)).enabled(Context())


async def test_an_external_body_never_runs():
    ran = []
    with pytest.raises(ConfigError, match="external"):
        await call(tool(severity="read-only", external=True, name="sign")(lambda: ran.append(1)))
    assert not ran


async def test_a_decorator_above_the_tool_is_not_skipped():
    @read
    def inner(n: int):
        return n

    one(inner)
    outer = functools.wraps(inner)(lambda n: inner(n) + 1)
    assert (await call(inner, n=1), await call(outer, n=1)) == (1, 2)


async def test_what_a_partial_fixes_is_not_offered_to_the_model():
    def pay(account: str, cents: int):
        return account, cents

    fixed = read(functools.partial(pay, account="mine"))
    assert list(one(fixed).schema["properties"]) == ["cents"]
    assert await call(fixed, cents=1) == ("mine", 1)


def test_declaring_twice_leaves_the_original_alone():
    first, second = read(fine), tool(severity="destructive", name="other")(fine)
    assert [one(first).name, one(second).name, is_tool(fine)] == ["fine", "other", False]
    assert unclassified(fine).severity is None
    with pytest.raises(ConfigError, match=r"fine is not a tool.*@tool\(severity="):
        operations_of(fine)


class Shop:
    def __init__(self, name="a"):
        self.name = name

    @property
    def trap(self):
        raise AssertionError("a property was triggered")

    @tool(severity="read-only", describe_action=lambda self, n: f"{self.name}{n}")
    async def list(self, n: int):
        return self.name * n

    @staticmethod
    @read
    def static(n: "list[int]"):
        return n

    @read
    @classmethod
    def kind(cls):
        return cls.__name__


async def test_methods_are_bound_for_each_instance():
    class Branch(Shop):
        def static(self): ...

    a, b = Shop("a"), Branch("b")
    assert [op.name for op in operations_of(a)] == ["list", "static", "kind"]
    assert [op.name for op in declared_methods(b)] == ["list", "kind"]
    assert [await call(a.list, n=2), await call(b.list, n=2), await a.list(1)] == ["aa", "bb", "a"]
    assert [await call(a.static, n=[1]), await call(b.kind)] == [[1], "Branch"]
    assert await one(b.list).describe_action(invocation(one(b.list), n=3)) == "b3"
    assert one(a.list) is operations_of(a)[0] and one(a.list).origin is a
    assert declared_methods(object()) == []
    for unbound in (Shop, Shop.list):
        with pytest.raises(ConfigError, match="Pass an instance"):
            operations_of(unbound)


def test_instances_are_not_kept_alive():
    shop = Shop()
    gone = weakref.ref(shop)
    operations_of(shop)
    del shop
    gc.collect()
    assert gone() is None


async def test_a_tool_class():
    class Base(Tool, severity="destructive", idempotent=True):
        def enabled(self, ctx):
            return ctx.user == "u1"

    class HTTPRefund(Base):
        """Refund an order."""

        def describe_action(self, order: str) -> str:
            return f"Refund {order}"

        @staticmethod
        def reconcile():
            return False

        async def run(self, order: str, settings: Payments):
            return order + settings.currency

    operation = one(HTTPRefund)
    assert operation is one(HTTPRefund) and operation.origin is HTTPRefund
    assert (operation.name, operation.description, operation.idempotent) == ("http_refund", "Refund an order.", True)
    assert await call(HTTPRefund, order="A") == await call(HTTPRefund(), order="A") == "AEUR"
    assert await operation.describe_action(invocation(operation, order="A")) == "Refund A"
    assert await operation.reconcile(invocation(operation, order="A")) is False
    assert await operation.enabled(Context(user="u1"))
    yes = (HTTPRefund, HTTPRefund(), operation, Shop(), Shop().list, Shop.static)
    assert all(map(is_tool, yes)) and not any(map(is_tool, (Tool, Base, Shop, BaseModel, tool, 3, sys)))


async def test_a_class_with_a_constructor_is_passed_as_an_instance():
    @dataclasses.dataclass(slots=True, frozen=True)
    class Greet(Tool, severity="read-only"):
        word: str

        def run(self):
            return self.word

    assert await call(Greet("hi")) == "hi"
    with pytest.raises(ConfigError, match=r"'word'.*Pass an instance"):
        operations_of(Greet)


@pytest.mark.parametrize(
    ("body", "keywords", "message"),
    [
        ({}, {}, r"class T\(Tool, severity="),
        ({"describe_action": lambda self, x: ""}, {"severity": "read-only"}, "describe_action takes 'x'"),
        ({"requires_approval": True}, {"severity": "read-only"}, "is a class keyword"),
    ],
)
def test_a_wrong_class_fails_when_it_is_defined(body, keywords, message):
    with pytest.raises(ConfigError, match=message):
        type("T", (Tool,), {"run": lambda self: None, **body}, **keywords)


async def test_from_schema():
    schema = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"default": 7}}, "required": ["a"]}

    def add(a, ctx: Context, b=0):
        return a + b, ctx.user

    made = Tool.from_schema("Math.add", "Add.", schema, add, severity="read-only", describe_action=lambda b: f"+{b}")
    assert await call(made, a=1) == (8, "u1")
    assert await made.describe_action(invocation(made, a=1)) == "+7"
    assert (made.name, made.schema) == ("Math.add", schema) and "." not in made.wire_name
    assert await call(Tool.from_schema("all", "", schema, lambda **sent: sent, severity="read-only"), a=1) == {"a": 1}
    for function, message in ((lambda a: 1, "does not take 'b'"), (lambda a, b, c: 1, "takes 'c'"), (None, "function")):
        with pytest.raises(ConfigError, match=message):
            Tool.from_schema("add", "", schema, function, severity="read-only")
    with pytest.raises(ConfigError, match="no severity"):
        Tool.from_schema("add", "", schema, add)


def test_simple_tools_and_rules_import_nothing_heavy():
    program = """
import sys
from sayso.policy import Policy, Rule
from sayso.tools import operations_of, tool

@tool(severity="read-only")
def hello(name: str, times: list[int] | None = None): "Greet."

Policy([Rule(source="local", operation="*", limits=[{"max": 1, "per": 1}])]).check(*operations_of(hello))
print({"cel_expr_python", "docstring_parser"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


def from_schema(schema, function, **options):
    return Tool.from_schema("odd", "", schema, function, severity="read-only", **options)


async def test_an_argument_cannot_override_what_a_partial_has_set():
    def find(tenant, **arguments):
        return tenant

    for_acme = functools.partial(find, tenant="acme")
    found = from_schema({"type": "object"}, for_acme, describe_action=for_acme)
    assert await call(found, tenant="other") == "acme"
    assert await found.describe_action(invocation(found, tenant="other")) == "acme"
    with pytest.raises(ConfigError, match=r"'tenant' is both set by functools\.partial and in the schema"):
        from_schema({"properties": {"tenant": {}}}, for_acme)


async def test_a_partial_under_a_decorator_still_hides_what_it_has_set():
    def find(order: str, tenant: str):
        return tenant

    declared_again = tool(severity="read-only", name="find")(read(functools.partial(find, tenant="acme")))
    assert list(one(declared_again).schema["properties"]) == ["order"]
    assert await call(declared_again, order="A") == "acme"


async def test_a_function_cannot_change_the_default_of_its_schema():
    def tag(tags):
        tags.append("seen")
        return tags

    tagging = from_schema({"properties": {"tags": {"default": []}}}, tag)
    assert [await call(tagging), await call(tagging)] == [["seen"], ["seen"]]
    assert tagging.schema == {"properties": {"tags": {"default": []}}}


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"cents": {"default": None}}},
        {"properties": {"cents": {"$ref": "#amount"}}, "$defs": {"a": {"$anchor": "amount", "default": 5}}},
        {"extends": {"properties": {"cents": {"default": 5}}}},
    ],
)
async def test_a_function_gets_the_default_that_policy_judged(schema):
    paying = from_schema(schema, lambda cents=9000: cents, address="cents")
    assert await call(paying) == paying.parse({}).json["cents"] != 9000


async def test_a_hook_comes_from_the_nearest_class_that_has_one():
    class Base(Tool, severity="read-only", enabled=lambda: True):
        def run(self): ...

    class Closed(Base):
        def enabled(self):
            return False

    class StillClosed(Closed): ...

    class Reopened(Closed, enabled=lambda: True): ...

    class StillOpen(Reopened): ...

    assert [await one(each).enabled(Context()) for each in (StillClosed, StillOpen)] == [False, True]


@pytest.mark.parametrize(("key", "value"), [("severity", "destructive"), ("idempotent", False)])
def test_a_class_attribute_that_is_stricter_than_an_inherited_option_is_refused(key, value):
    class Base(Tool, severity="mutating-recoverable", idempotent=True):
        def run(self): ...

    with pytest.raises(ConfigError, match=f"{key} is a class keyword"):
        type("Drop", (Base,), {key: value})
    assert one(type("Log", (Base,), {"severity": "warning"})).severity == "mutating-recoverable"
