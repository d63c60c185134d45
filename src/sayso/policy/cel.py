"""Compiling and evaluating CEL. This module is imported only when a rule has an expression."""

import math
import operator
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel  # type: ignore[import-untyped]
from cel_expr_python.ext import ext_bindings, ext_strings  # type: ignore[import-untyped]

from sayso.core.errors import ConfigError, nearest
from sayso.core.json import Json, map_strings
from sayso.core.operation import Operation
from sayso.policy.facts import Facts
from sayso.policy.paths import inside
from sayso.policy.syntax import Node, read_tree
from sayso.policy.typecheck import ANY, COMPARISONS, TypeCheck, of_type, walk
from sayso.schema.dialects import upgraded
from sayso.schema.view import SchemaView

_EARLIER_CALL = {
    "type": "object",
    "properties": {"tool": {"type": "string"}, "args": {"type": "object"}, "content": {}},
}
_VARIABLES = {
    "args": ANY,
    **dict.fromkeys(("user", "agent", "owner"), of_type("string", "null")),
    "tool": of_type("string"),
    "results": SchemaView.of({"type": "array", "items": _EARLIER_CALL}),
}
_ARITHMETIC = {"_+_": operator.add, "_-_": operator.sub, "_*_": operator.mul, "_/_": operator.truediv}
_STRING_OR_HAS = re.compile(
    r"""(?<!\w)[rR](\"\"\"|'''|"|').*?\1 | (\"\"\"|'''|"|')(?:\\.|[^\\])*?\2 | //[^\n]*
      | (?<![\w.])has\s*\((?P<path>(?:[\w.\s]|\[\d+\])+)\)""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Program:
    """A valid CEL expression, not yet checked against any tool."""

    text: str
    tree: Node
    compiled: cel.Expression


@lru_cache(maxsize=4096)
def program(text: str) -> Program:
    """Compile the text. Raises ConfigError."""
    checker, runner = _environment(for_checking=True), _environment(for_checking=False)
    try:
        checker.compile(text)
        tree = read_tree(checker.compile(text, disable_check=True).serialize())
        compiled = runner.compile(_STRING_OR_HAS.sub(_null_is_absent, text), disable_check=True)
    except (RuntimeError, TypeError) as error:
        problem = re.sub(r"^.*?<input>:\S+ | \(in container ''\)| \[[A-Z_]+\]$", "", str(error).partition("\n")[0])
        if unknown := re.match(r"undeclared reference to '([^'.]*)", problem):
            problem += f".{nearest(unknown[1], [*_VARIABLES, 'inside'])} An expression sees {', '.join(_VARIABLES)}"
        raise ConfigError(f"`{' '.join(text.split())[:200]}` is not valid CEL: {problem}.") from None
    for node in walk(tree):
        if node.kind == "call" and node.name == "matches" and (pattern := node.children[-1].text) is not None:
            outcome = runner.compile("''.matches(tool)").eval(data={"tool": pattern})
            if outcome.type() == cel.Type.ERROR:
                raise ConfigError(f"{pattern!r} is not an RE2 pattern ({_error_text(outcome.value())}).")
    return Program(text, tree, compiled)


class Expression:
    """A program that was checked against one tool's schema.

    `result_type` is the JSON type that its value must have, if any. `glob` says that its rule matches other tools too.
    """

    def __init__(self, text: str, operation: Operation, result_type: str | None, *, glob: bool) -> None:
        source = program(text)
        self.text = text
        self._compiled, self._result_type, self._tool = source.compiled, result_type, operation.full_name
        schema = upgraded(operation.schema)
        self._args = SchemaView(schema, [{"type": "object", **schema}])
        TypeCheck(source.tree, glob).require(
            source.tree, _VARIABLES | {"args": self._args}, *filter(None, [result_type])
        )
        nodes = list(walk(source.tree))
        self.variables = frozenset(node.name for node in nodes if node.kind == "name") & _VARIABLES.keys()
        # A declared field that a call leaves out is null, unless the expression tests for it with `in`.
        read = {node.name for node in nodes if node.kind in ("field", "has")}
        indexed = {node.children[1].text for node in nodes if node.name == "_[_]"}
        self._nullable = (read | indexed) - {node.children[0].text for node in nodes if node.name == "@in"}
        # If `args` is only ever used as `args.NAME`, the other arguments need not be converted.
        named = [n.name for n in nodes if n.kind in ("field", "has") and n.children[0] == Node("name", "args")]
        self._arguments_read = frozenset(named) if len(named) == nodes.count(Node("name", "args")) else None

    def evaluate(self, facts: Facts) -> Any:
        """Return the value, or raise an exception that says why there is none. CEL ends loops after 10,000 steps."""
        data = {name: self._variable(name, facts) for name in self.variables}
        outcome = self._compiled.eval(data=data)
        if outcome.type() == cel.Type.ERROR:
            raise ValueError(_error_text(outcome.value()))
        value: Any = outcome.plain_value()
        if self._result_type == "boolean":
            if type(value) is not bool:
                raise ValueError("it is neither true nor false")
        elif self._result_type == "number":
            if type(value) not in (int, float) or not math.isfinite(value):
                raise ValueError("it is not a finite number")
        else:
            return _counter_key(value)
        return value

    def _variable(self, name: str, facts: Facts) -> Json:
        if name == "args":
            args = (
                facts.args
                if self._arguments_read is None
                else {k: facts.args[k] for k in self._arguments_read if k in facts.args}
            )
            return self._to_cel(args, self._args)
        if name == "results":
            earlier = [{"tool": call.tool, "args": call.arguments, "content": call.content} for call in facts.results]
            # A NUL in one result must not deny every later call.
            return self._to_cel(map_strings(earlier, lambda text: text.replace("\0", "\ufffd")), ANY)
        return self._to_cel((facts.tool or self._tool) if name == "tool" else getattr(facts.caller, name), ANY)

    def _to_cel(self, value: Json, view: SchemaView) -> Json:
        """Return the value as CEL should see it: numbers of the declared type, and null for what was left out."""
        if isinstance(value, str):
            if "\0" in value:
                raise ValueError("a text holds a NUL character")  # the library would see only what comes before it
            return value
        if isinstance(value, dict):
            absent = dict.fromkeys(self._nullable & view.fields.keys())
            return absent | {self._to_cel(k, ANY): self._to_cel(v, view.field(k)) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self._to_cel(item, view.item) for item in value]
        if type(value) is float:
            if value != value:
                raise ValueError("a value is not a number")  # every comparison with it would be false
            return int(value) if view.number_type is int and value.is_integer() and abs(value) < 2**63 else value
        if type(value) is int and (abs(value) >= 2**63 or (view.number_type is float and abs(value) <= 2**53)):
            return float(value) if value.bit_length() < 1024 else math.inf if value > 0 else -math.inf
        return value


def _counter_key(value: Any) -> Json:
    """Return a value as the key of a counter, so that 5 and 5.0 select the same counter."""
    if isinstance(value, list):
        return [_counter_key(item) for item in value]
    if isinstance(value, dict):
        return {str(name): None if item is None else _counter_key(item) for name, item in value.items()}
    if value is None:
        raise ValueError("it has no value")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float) else repr(value)


def _null_is_absent(found: re.Match[str]) -> str:
    """Rewrite `has(args.note)` to be false for null. CEL counts a null as present, and rule authors do not."""
    return f"({found[0]} && dyn({found['path']}) != null)" if found["path"] else found[0]


def _error_text(message: object) -> str:
    text = re.sub(r"^[A-Z_]+: ", "", str(message))
    return re.sub(r"No matching overloads found.*", "a value is null or of the wrong type", text)


@cache
def _environment(*, for_checking: bool) -> cel.Env:
    text, whole, real = cel.Type.STRING, cel.Type.INT, cel.Type.DOUBLE
    functions = [cel.FunctionDecl("inside", [cel.Overload("inside", cel.Type.BOOL, [text, text], impl=inside)])]
    pairs = {"int_double": (whole, real), "double_int": (real, whole)}
    for name, function in _ARITHMETIC.items():  # plain CEL has no `2 * 1.5`
        overloads = [cel.Overload(f"{name}{order}", real, pair, impl=function) for order, pair in pairs.items()]
        functions.append(cel.FunctionDecl(name, overloads))
    for name in COMPARISONS if for_checking else ():  # CEL evaluates `2 > 1.5`, but its checker refuses it
        overloads = [cel.Overload(f"{name}{order}", cel.Type.BOOL, pair) for order, pair in pairs.items()]
        functions.append(cel.FunctionDecl(name, overloads))
    extensions = [ext_strings.ExtStrings(), ext_bindings.ExtBindings(), cel.CelExtension("sayso", functions)]
    return cel.NewEnv(variables=dict.fromkeys(_VARIABLES, cel.Type.DYN), extensions=extensions)
