"""Checking an expression against a tool's schema. CEL's own checker cannot see into JSON objects."""

from collections.abc import Iterator, Mapping

from sayso.core.errors import ConfigError, nearest
from sayso.policy.kinds import ANYTHING, Kind, of_type
from sayso.policy.syntax import Node

_BOOLEAN, _NUMBER, _STRING = of_type("boolean"), of_type("number"), of_type("string")
COMPARISONS = ("_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_")
_FUNCTIONS: dict[str, tuple[tuple[str, ...], Kind]] = {  # what every operand must be, and what comes out
    **dict.fromkeys(("_&&_", "_||_", "!_"), (("boolean",), _BOOLEAN)),
    **dict.fromkeys(("_*_", "_/_", "_%_", "-_"), (("number",), _NUMBER)),
    **dict.fromkeys(("startsWith", "endsWith", "contains", "matches", "inside"), (("string",), _BOOLEAN)),
    **dict.fromkeys(("lowerAscii", "upperAscii", "trim"), (("string",), _STRING)),
    **dict.fromkeys(("int", "double"), ((), _NUMBER)),
    "string": ((), _STRING),
    "size": (("string", "array", "object"), _NUMBER),
    "_-_": (("number",), ANYTHING),
}


def walk(node: Node) -> Iterator[Node]:
    """The node and all under it."""
    yield node
    for child in node.children:
        yield from walk(child)


def spelled(node: Node) -> str:
    """A name or a chain of fields as it was written, for a message."""
    if node.kind in ("field", "has"):
        return f"{spelled(node.children[0])}.{node.name}"
    if node.kind == "call" and node.name == "_[_]":
        return f"{spelled(node.children[0])}[...]"
    return node.name if node.kind == "name" else "a value" if node.text is None else repr(node.text)


class TypeCheck:
    """Finds the mistakes that would make a condition always err, or never hold. Each is a ConfigError."""

    def __init__(self, tree: Node, shared: bool) -> None:
        self._shared = shared
        # A glob matches tools with different arguments. With has(), its author shows that they know.
        self._optional = {spelled(node) for node in walk(tree) if node.kind == "has"} if shared else set()

    def require(self, node: Node, scope: Mapping[str, Kind], *types: str) -> Kind:
        """The node's kind, which must allow one of the types."""
        kind = self.kind(node, scope)
        if types and kind.types and kind.types.isdisjoint(types):
            raise ConfigError(f"{_said(node, kind)}, where {_either(types)} is needed.")
        return kind

    def kind(self, node: Node, scope: Mapping[str, Kind]) -> Kind:
        """What the node gives."""
        match node.kind:
            case "constant":
                return of_type(node.name) if node.name else ANYTHING
            case "name":
                return scope.get(node.name, ANYTHING)
            case "field" | "has":
                field = self._field(node.children[0], node.name, scope)
                return field if node.kind == "field" else _BOOLEAN
            case "call":
                return self._call(node, scope)
            case "loop":
                over, start, step, result = node.children
                source = self.require(over, scope, "array", "object")
                inner = {**scope, node.text or "": self.kind(start, scope)}
                self.kind(step, inner | {node.name: ANYTHING if "object" in source.types else source.item})
                return self.kind(result, inner)
        for child in node.children:
            self.kind(child, scope)
        return of_type("array" if node.kind == "list" else "object")

    def _field(self, holder: Node, name: str, scope: Mapping[str, Kind]) -> Kind:
        kind = self.require(holder, scope, "object")
        if found := kind.fields.get(name) or kind.extra:
            return found
        if (path := f"{spelled(holder)}.{name}") in self._optional:
            return ANYTHING
        known = f"{spelled(holder)} has: {', '.join(list(kind.fields)[:40]) or 'nothing'}."
        guard = f" If only some of the tools have it, write has({path}) && ..." if self._shared else ""
        raise ConfigError(f"There is no {path}.{nearest(name, kind.fields)} {known}{guard}")

    def _call(self, node: Node, scope: Mapping[str, Kind]) -> Kind:
        match node.name, node.children:
            case "_[_]", (holder, Node(kind="constant", text=str(name))):
                return self._field(holder, name, scope)
            case "_[_]", (holder, index):
                self.kind(index, scope)
                kind = self.require(holder, scope, "array", "object")
                return ANYTHING if "object" in kind.types else kind.item
            case "@in", (member, among):
                self._membership(member, among, scope)
                return _BOOLEAN
            case "_?_:_", (test, yes, no):
                self.require(test, scope, "boolean")
                one, other = self.kind(yes, scope).types, self.kind(no, scope).types
                return of_type(*one, *other) if one and other else ANYTHING
            case "_+_", (left, right):
                types = self.require(left, scope, "number", "string", "array").types - {"null"}
                other = self.require(right, scope, *types).types
                return of_type(*types) if types and other else ANYTHING
            case operator, (left, right) if operator in COMPARISONS:
                one_side, other_side = self.kind(left, scope), self.kind(right, scope)
                _comparable(left, one_side, right, other_side, equality=operator in ("_==_", "_!=_"))
                return _BOOLEAN
        needs, gives = _FUNCTIONS.get(node.name, ((), ANYTHING))
        for child in node.children:
            self.require(child, scope, *needs)
        return gives

    def _membership(self, member: Node, among: Node, scope: Mapping[str, Kind]) -> None:
        kind, container = self.kind(member, scope), self.require(among, scope, "array", "object")
        if among.kind == "list":
            for option in among.children:
                _comparable(member, kind, option, self.kind(option, scope), equality=True)
        elif "object" not in container.types:
            _comparable(member, kind, Node("name", f"an item of {spelled(among)}"), container.item, equality=True)
        elif member.kind == "constant" and member.text is not None and not self._shared:
            self._field(among, member.text, scope)


def _comparable(left: Node, one: Kind, right: Node, other: Kind, *, equality: bool) -> None:
    types, other_types = one.types - {"null"}, other.types - {"null"}
    if types and other_types and types.isdisjoint(other_types):
        raise ConfigError(f"{_said(left, one)} and {_said(right, other)}: they cannot be compared.")
    for node, kind, constant in ((left, one, right), (right, other, left)) if equality else ():
        text = constant.text if constant.kind == "constant" else None
        if text is not None and kind.choices is not None and text not in kind.choices:
            raise ConfigError(f"{spelled(node)} is never {text!r}. It is one of: {', '.join(map(str, kind.choices))}.")


def _said(node: Node, kind: Kind) -> str:
    return f"{spelled(node)} is {_either(tuple(sorted(kind.types - {'null'} or kind.types)))}"


def _either(types: tuple[str, ...]) -> str:
    return " or ".join({"array": "a list", "object": "an object", "null": "null"}.get(t, f"a {t}") for t in types)
