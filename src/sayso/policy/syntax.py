"""The tree of a CEL expression. The library only hands it out serialized, as the message `cel.expr.ParsedExpr`."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Node:
    """One piece of an expression."""

    kind: Literal["constant", "name", "field", "has", "call", "list", "map", "loop"]
    name: str = ""
    """The variable, field or function; a loop's variable; or a constant's JSON type."""
    children: tuple["Node", ...] = ()
    """A call's receiver comes first. A loop has its range, start, step and result."""
    text: str | None = None
    """A constant's text, or the name of a loop's accumulator."""


_CONSTANTS = {1: "null", 2: "boolean", 3: "number", 4: "number", 5: "number", 6: "string"}


def tree_of(serialized: bytes) -> Node:
    """Reads what `Expression.serialize` gives for an expression compiled without the type check."""
    return _node(_fields(_fields(serialized)[2][0])[2][0])


def _node(message: bytes) -> Node:
    number, body = next((n, _fields(found[0])) for n, found in _fields(message).items() if n > 2)

    def text(field: int) -> str:
        return b"".join(body[field]).decode()

    def nodes(*fields: int) -> tuple[Node, ...]:
        return tuple(_node(child) for field in fields for child in body[field])

    match number:
        case 3:
            kind = _CONSTANTS.get(next(iter(body)), "")
            return Node("constant", kind, text=text(6) if kind == "string" else None)
        case 4:
            return Node("name", text(1))
        case 5:
            return Node("has" if body[3] else "field", text(2), nodes(1))
        case 6:
            return Node("call", text(2), nodes(1, 3))
        case 7:
            return Node("list", "", nodes(1))
        case 8:
            return Node("map", "", tuple(_node(e) for entry in map(_fields, body[2]) for e in entry[3] + entry[4]))
    return Node("loop", text(1), nodes(2, 4, 6, 7), text(3))


def _fields(message: bytes) -> dict[int, list[Any]]:
    """A protobuf message's values, by field number."""
    fields: dict[int, list[Any]] = defaultdict(list)
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        value: Any
        if tag & 7 == 0:
            value, at = _varint(message, at)
        else:
            size, at = _varint(message, at) if tag & 7 == 2 else (8 if tag & 7 == 1 else 4, at)
            value, at = message[at : at + size], at + size
        fields[tag >> 3].append(value)
    return fields


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (message[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if message[at - 1] < 0x80:
            return value, at
