"""The syntax tree of a CEL expression, which the CEL library exposes only as a serialized `cel.expr.ParsedExpr`."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

from google.protobuf.any_pb2 import Any as AnyMessage
from google.protobuf.message import DecodeError

from sayso.policy.cel_messages import ParsedExpr

_JSON_TYPES = {
    "null_value": "null",
    "bool_value": "boolean",
    "int64_value": "number",
    "uint64_value": "number",
    "double_value": "number",
    "string_value": "string",
}


@dataclass(frozen=True)
class Node:
    """One node of an expression's tree."""

    kind: Literal["constant", "name", "field", "has", "call", "list", "map", "loop"]
    name: str = ""
    """The variable, field or function; a loop's variable; or a constant's JSON type."""
    children: tuple["Node", ...] = ()
    """A call's receiver comes first. A loop has its range, start, step and result."""
    text: str | None = None
    """A string constant's text, or the name of a loop's accumulator."""


def read_tree(serialized: bytes) -> Node:
    """Return the tree in the output of `Expression.serialize`, for an expression compiled without the type check."""
    try:
        return _node(ParsedExpr.FromString(AnyMessage.FromString(serialized).value).expr)
    except DecodeError:  # protobuf reads at most 100 nested messages
        raise RuntimeError("it is nested too deeply") from None


def _node(expr: Any) -> Node:
    kind = expr.WhichOneof("expr_kind")
    body = getattr(expr, kind)
    match kind:
        case "const_expr":
            json_type = _JSON_TYPES.get(body.WhichOneof("constant_kind"), "")
            return Node("constant", json_type, text=body.string_value if json_type == "string" else None)
        case "ident_expr":
            return Node("name", body.name)
        case "select_expr":
            return Node("has" if body.test_only else "field", body.field, _nodes(body.operand))
        case "call_expr":
            receiver = [body.target] if body.HasField("target") else []
            return Node("call", body.function, _nodes(*receiver, *body.args))
        case "list_expr":
            return Node("list", "", _nodes(*body.elements))
        case "struct_expr":
            pairs = (
                [entry.map_key, entry.value] if entry.HasField("map_key") else [entry.value] for entry in body.entries
            )
            return Node("map", "", _nodes(*chain.from_iterable(pairs)))
    children = _nodes(body.iter_range, body.accu_init, body.loop_step, body.result)
    return Node("loop", body.iter_var, children, body.accu_var)


def _nodes(*exprs: Any) -> tuple[Node, ...]:
    return tuple(map(_node, exprs))
