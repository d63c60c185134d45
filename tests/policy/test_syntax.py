"""The trees that are read from the CEL library's own output."""

import subprocess
import sys

import pytest

from sayso.core.errors import ConfigError
from sayso.policy.cel import program
from sayso.policy.syntax import Node
from sayso.policy.typecheck import walk

ARGS, USER = Node("name", "args"), Node("name", "user")
NUMBER = Node("constant", "number")


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        *((number, NUMBER) for number in ("0", "-7", "7u", "0.0")),
        ("null", Node("constant", "null")),
        ("false", Node("constant", "boolean")),
        ("''", Node("constant", "string", text="")),
        ("'é'", Node("constant", "string", text="é")),
        ("b'a'", Node("constant")),
        ("args.a", Node("field", "a", (ARGS,))),
        ("has(args.a)", Node("has", "a", (ARGS,))),
        ("size(args)", Node("call", "size", (ARGS,))),
        ("user.contains(args)", Node("call", "contains", (USER, ARGS))),
        ("[]", Node("list")),
        ("[user, 1]", Node("list", "", (USER, NUMBER))),
        ("{user: args, 1: user}", Node("map", "", (USER, ARGS, NUMBER, USER))),
    ],
)
def test_each_kind_of_node(text, tree):
    assert program(text).tree == tree


def test_a_loop_has_its_range_start_step_and_result():
    loop = program("args.all(each, each == user)").tree
    over, start, step, result = loop.children
    assert (loop.name, over, start.name, result) == ("each", ARGS, "boolean", Node("name", loop.text))
    assert USER in walk(step)


def test_a_tree_too_deep_for_protobuf_is_a_config_error():
    with pytest.raises(ConfigError, match="nested too deeply"):
        program("args.map(a, " * 20 + "1" + ")" * 20)


def test_protobuf_is_imported_only_for_an_expression():
    code = "import sys; from sayso import *; Rule(source='a', operation='b'); print('google.protobuf' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
