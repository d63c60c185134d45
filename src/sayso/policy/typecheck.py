"""Checking an expression against a tool's schema. CEL's own checker cannot see into JSON objects."""

from collections.abc import Iterator, Mapping

from sayso.core.errors import ConfigError, nearest
from sayso.policy.syntax import Node
from sayso.schema.view import SchemaView


def of_type(*types: str) -> SchemaView:
    """Return the view of a value that has one of these JSON types."""
    return SchemaView.of({"type": list(types)})


ANY = SchemaView({}, [])
"""The view of a value about which nothing is known."""
_BOOLEAN, _NUMBER, _STRING = of_type("boolean"), of_type("number"), of_type("string")
COMPARISONS = ("_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_")
_FUNCTIONS: dict[str, tuple[tuple[str, ...], SchemaView]] = {  # the operands' types, and the result
    **dict.fromkeys(("_&&_", "_||_", "!_"), (("boolean",), _BOOLEAN)),
    **dict.fromkeys(("_*_", "_/_", "_%_", "-_"), (("number",), _NUMBER)),
    **dict.fromkeys(("startsWith", "endsWith", "contains", "matches", "inside"), (("string",), _BOOLEAN)),
    **dict.fromkeys(("lowerAscii", "upperAscii", "trim"), (("string",), _STRING)),
    **dict.fromkeys(("int", "double"), ((), _NUMBER)),
    "string": ((), _STRING),
    "size": (("string", "array", "object"), _NUMBER),
    "_-_": (("number",), ANY),
}


def walk(node: Node) -> Iterator[Node]:
    """Yield the node and all its descendants."""
    yield node
    for child in node.children:
        yield from walk(child)


def source_text(node: Node) -> str:
    """Return a name or a chain of fields as it was written, for a message."""
    if node.kind in ("field", "has"):
        return f"{source_text(node.children[0])}.{node.name}"
    if node.kind == "call" and node.name == "_[_]":
        return f"{source_text(node.children[0])}[...]"
    return node.name if node.kind == "name" else "a value" if node.text is None else repr(node.text)


class TypeCheck:
    """Raises ConfigError for mistakes that would make a condition always fail or never hold."""

    def __init__(self, tree: Node, glob: bool) -> None:
        self._glob = glob
        # A glob matches tools with different arguments, so a field that is tested with has() may be undeclared.
        self._optional = {source_text(node) for node in walk(tree) if node.kind == "has"} if glob else set()

    def require(self, node: Node, scope: Mapping[str, SchemaView], *types: str) -> SchemaView:
        """Return the view of the node's value, which must allow one of the types."""
        view = self.infer(node, scope)
        if types and _types(view) and _types(view).isdisjoint(types):
            raise ConfigError(f"{_describe_type(node, view)}, where {_type_names(types)} is needed.")
        return view

    def infer(self, node: Node, scope: Mapping[str, SchemaView]) -> SchemaView:
        """Check the node, and return the view of its value."""
        match node.kind:
            case "constant":
                return of_type(node.name) if node.name else ANY
            case "name":
                return scope.get(node.name, ANY)
            case "field" | "has":
                field = self._field(node.children[0], node.name, scope)
                return field if node.kind == "field" else _BOOLEAN
            case "call":
                return self._call(node, scope)
            case "loop":
                over, start, step, result = node.children
                source = self.require(over, scope, "array", "object")
                inner = {**scope, node.text or "": self.infer(start, scope)}
                self.infer(step, inner | {node.name: ANY if "object" in _types(source) else source.item})
                return self.infer(result, inner)
        for child in node.children:
            self.infer(child, scope)
        return of_type("array" if node.kind == "list" else "object")

    def _field(self, holder: Node, name: str, scope: Mapping[str, SchemaView]) -> SchemaView:
        view = self.require(holder, scope, "object")
        if name in view.fields or view.is_open:
            return view.field(name)
        if (path := f"{source_text(holder)}.{name}") in self._optional:
            return ANY
        known = f"{source_text(holder)} has: {', '.join(list(view.fields)[:40]) or 'nothing'}."
        guard = f" If only some of the tools have it, write has({path}) && ..." if self._glob else ""
        raise ConfigError(f"There is no {path}.{nearest(name, view.fields)} {known}{guard}")

    def _call(self, node: Node, scope: Mapping[str, SchemaView]) -> SchemaView:
        match node.name, node.children:
            case "_[_]", (holder, Node(kind="constant", text=str(name))):
                return self._field(holder, name, scope)
            case "_[_]", (holder, index):
                self.infer(index, scope)
                view = self.require(holder, scope, "array", "object")
                return ANY if "object" in _types(view) else view.item
            case "@in", (member, among):
                self._membership(member, among, scope)
                return _BOOLEAN
            case "_?_:_", (test, yes, no):
                self.require(test, scope, "boolean")
                one, other = _types(self.infer(yes, scope)), _types(self.infer(no, scope))
                return of_type(*one, *other) if one and other else ANY
            case "_+_", (left, right):
                types = _types(self.require(left, scope, "number", "string", "array")) - {"null"}
                other = _types(self.require(right, scope, *types))
                return of_type(*types) if types and other else ANY
            case operator, (left, right) if operator in COMPARISONS:
                one_side, other_side = self.infer(left, scope), self.infer(right, scope)
                _require_comparable(left, one_side, right, other_side, equality=operator in ("_==_", "_!=_"))
                return _BOOLEAN
        operand_types, result = _FUNCTIONS.get(node.name, ((), ANY))
        for child in node.children:
            self.require(child, scope, *operand_types)
        return result

    def _membership(self, member: Node, among: Node, scope: Mapping[str, SchemaView]) -> None:
        view, container = self.infer(member, scope), self.require(among, scope, "array", "object")
        if among.kind == "list":
            for option in among.children:
                _require_comparable(member, view, option, self.infer(option, scope), equality=True)
        elif "object" not in _types(container):
            _require_comparable(
                member, view, Node("name", f"an item of {source_text(among)}"), container.item, equality=True
            )
        elif member.kind == "constant" and member.text is not None and not self._glob:
            self._field(among, member.text, scope)


def _require_comparable(left: Node, one: SchemaView, right: Node, other: SchemaView, *, equality: bool) -> None:
    types, other_types = _types(one) - {"null"}, _types(other) - {"null"}
    if types and other_types and types.isdisjoint(other_types):
        raise ConfigError(f"{_describe_type(left, one)} and {_describe_type(right, other)}: they cannot be compared.")
    for node, view, constant in ((left, one, right), (right, other, left)) if equality else ():
        text = constant.text if constant.kind == "constant" else None
        if text is not None and view.choices is not None and text not in view.choices:
            raise ConfigError(
                f"{source_text(node)} is never {text!r}. It is one of: {', '.join(map(str, view.choices))}."
            )


def _types(view: SchemaView) -> frozenset[str]:
    """Return the JSON types that a value may have, counting integers as numbers. Empty if it may have any."""
    return frozenset("number" if name == "integer" else name for name in view.types or ())


def _describe_type(node: Node, view: SchemaView) -> str:
    return f"{source_text(node)} is {_type_names(tuple(sorted(_types(view) - {'null'} or _types(view))))}"


def _type_names(types: tuple[str, ...]) -> str:
    return " or ".join({"array": "a list", "object": "an object", "null": "null"}.get(t, f"a {t}") for t in types)
