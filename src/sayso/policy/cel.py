"""Conditions in CEL. Only a rule that has one imports this module."""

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
from sayso.policy.kinds import ANYTHING, Kind, of_type
from sayso.policy.paths import inside
from sayso.policy.syntax import Node, tree_of
from sayso.policy.typecheck import COMPARISONS, TypeCheck, walk
from sayso.schema.dialects import upgraded

_EARLIER = {"type": "object", "properties": {"tool": {"type": "string"}, "args": {"type": "object"}, "content": {}}}
_SCOPE = {
    "args": ANYTHING,
    **dict.fromkeys(("user", "agent", "owner"), of_type("string", "null")),
    "tool": of_type("string"),
    "results": Kind({"type": "array", "items": _EARLIER}),
}
_ARITHMETIC = {"_+_": operator.add, "_-_": operator.sub, "_*_": operator.mul, "_/_": operator.truediv}
_STRING_OR_HAS = re.compile(
    r"""(?<!\w)[rR](\"\"\"|'''|"|').*?\1 | (\"\"\"|'''|"|')(?:\\.|[^\\])*?\2 | //[^\n]*
      | (?<![\w.])has\s*\((?P<path>(?:[\w.\s]|\[\d+\])+)\)""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Program:
    """An expression that is sound CEL, whatever the tool."""

    text: str
    tree: Node
    compiled: cel.Expression


@lru_cache(maxsize=4096)
def program(text: str) -> Program:
    """Compiles the text. Raises ConfigError."""
    checker, runner = _environment(for_checking=True), _environment(for_checking=False)
    try:
        checker.compile(text)
        tree = tree_of(checker.compile(text, disable_check=True).serialize())
        compiled = runner.compile(_STRING_OR_HAS.sub(_null_is_absent, text), disable_check=True)
    except (RuntimeError, TypeError) as error:
        problem = re.sub(r"^.*?<input>:\S+ | \(in container ''\)| \[[A-Z_]+\]$", "", str(error).partition("\n")[0])
        if unknown := re.match(r"undeclared reference to '([^'.]*)", problem):
            problem += f".{nearest(unknown[1], [*_SCOPE, 'inside'])} An expression sees {', '.join(_SCOPE)}"
        raise ConfigError(f"`{' '.join(text.split())[:200]}` is not valid CEL: {problem}.") from None
    for node in walk(tree):
        if node.kind == "call" and node.name == "matches" and (pattern := node.children[-1].text) is not None:
            outcome = runner.compile("''.matches(tool)").eval(data={"tool": pattern})
            if outcome.type() == cel.Type.ERROR:
                raise ConfigError(f"{pattern!r} is not an RE2 pattern ({_problem(outcome.value())}).")
    return Program(text, tree, compiled)


class Expression:
    """A program that has been checked against one tool's schema. `gives` is the JSON type of its value, if fixed."""

    def __init__(self, text: str, operation: Operation, gives: str | None, *, shared: bool) -> None:
        source = program(text)
        self.text = text
        self._compiled, self._gives, self._tool = source.compiled, gives, operation.full_name
        schema = upgraded(operation.schema)
        self._args = Kind({"type": "object", **schema}, root=schema)
        TypeCheck(source.tree, shared).require(source.tree, _SCOPE | {"args": self._args}, *filter(None, [gives]))
        nodes = list(walk(source.tree))
        self.variables = frozenset(node.name for node in nodes if node.kind == "name") & _SCOPE.keys()
        read = {node.name for node in nodes if node.kind in ("field", "has")}
        indexed = {node.children[1].text for node in nodes if node.name == "_[_]"}
        self._nullable = (read | indexed) - {node.children[0].text for node in nodes if node.name == "@in"}
        picked = [n.name for n in nodes if n.kind in ("field", "has") and n.children[0] == Node("name", "args")]
        self._picked = frozenset(picked) if len(picked) == nodes.count(Node("name", "args")) else None

    def evaluate(self, facts: Facts) -> Any:
        """Raises an exception that says why there is no value. The library ends any loops after 10,000 steps."""
        data = {name: self._variable(name, facts) for name in self.variables}
        outcome = self._compiled.eval(data=data)
        if outcome.type() == cel.Type.ERROR:
            raise ValueError(_problem(outcome.value()))
        value: Any = outcome.plain_value()
        if self._gives == "boolean":
            if type(value) is not bool:
                raise ValueError("it is neither true nor false")
        elif self._gives == "number":
            if type(value) not in (int, float) or not math.isfinite(value):
                raise ValueError("it is not a finite number")
        else:
            return _key(value)
        return value

    def _variable(self, name: str, facts: Facts) -> Json:
        if name == "args":
            args = facts.args if self._picked is None else {k: facts.args[k] for k in self._picked if k in facts.args}
            return self._value(args, self._args)
        if name == "results":
            earlier = [{"tool": call.tool, "args": call.arguments, "content": call.content} for call in facts.results]
            # One binary result must not deny every later call.
            return self._value(map_strings(earlier, lambda text: text.replace("\0", "\ufffd")), ANYTHING)
        return self._value((facts.tool or self._tool) if name == "tool" else getattr(facts.caller, name), ANYTHING)

    def _value(self, value: Json, kind: Kind) -> Json:
        """The value as CEL should see it: numbers of the declared type, and null for what was left out."""
        if isinstance(value, str):
            if "\0" in value:
                raise ValueError("a text holds a NUL character")  # the library would see only what comes before it
            return value
        if isinstance(value, dict):
            fields, extra = kind.fields, kind.extra or ANYTHING
            absent = dict.fromkeys(self._nullable & fields.keys())
            return absent | {self._value(k, ANYTHING): self._value(v, fields.get(k, extra)) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self._value(item, kind.item) for item in value]
        if type(value) is float:
            if value != value:
                raise ValueError("a value is not a number")  # every comparison with it would be false
            return int(value) if kind.number is int and value.is_integer() and abs(value) < 2**63 else value
        if type(value) is int and (abs(value) >= 2**63 or (kind.number is float and abs(value) <= 2**53)):
            return float(value) if value.bit_length() < 1024 else math.inf if value > 0 else -math.inf
        return value


def _key(value: Any) -> Json:
    """A value that tells one counter from another, so 5 and 5.0 are the same."""
    if isinstance(value, list):
        return [_key(item) for item in value]
    if isinstance(value, dict):
        return {str(name): None if item is None else _key(item) for name, item in value.items()}
    if value is None:
        raise ValueError("it has no value")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float) else repr(value)


def _null_is_absent(found: re.Match[str]) -> str:
    """To CEL a null is present. To someone who writes `has(args.note)`, a note of None is not."""
    return f"({found[0]} && dyn({found['path']}) != null)" if found["path"] else found[0]


def _problem(message: object) -> str:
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
    for name in COMPARISONS if for_checking else ():  # it can do `2 > 1.5`; its checker cannot
        overloads = [cel.Overload(f"{name}{order}", cel.Type.BOOL, pair) for order, pair in pairs.items()]
        functions.append(cel.FunctionDecl(name, overloads))
    extensions = [ext_strings.ExtStrings(), ext_bindings.ExtBindings(), cel.CelExtension("sayso", functions)]
    return cel.NewEnv(variables=dict.fromkeys(_SCOPE, cel.Type.DYN), extensions=extensions)
