"""Validating arguments against a JSON Schema, repairing JSON sent as a string, and errors that a model can act on."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

from sayso.core.errors import InvalidArguments, nearest
from sayso.core.json import Json, JsonObject, dumps, loads
from sayso.schema.aliases import aliases_for
from sayso.schema.view import SchemaView

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

Path: TypeAlias = tuple[str | int, ...]

_TYPES = {
    name: f"{'an' if name[0] in 'aio' else 'a'} {name}"
    for name in ("array", "boolean", "integer", "number", "object", "string")
}
_MAX_MESSAGES = 5
_MAX_EXPLANATION_COST = 50_000


class ArgumentValidator:
    """A compiled schema. References are never fetched. Raises ValueError if the schema is invalid."""

    def __init__(self, schema: JsonObject, **options: Any) -> None:
        import jsonschema_rs

        self.schema = schema
        self.view = SchemaView.of(schema)
        self._validator = jsonschema_rs.validator_for(schema, offline=True, mask="the value", **options)

    @cached_property
    def by_alias(self) -> dict[str, str]:
        """The real name of each argument that a model is offered under an alias."""
        return {alias: name for name, alias in aliases_for(self.view.fields).items()}

    def check(self, sent: JsonObject) -> tuple[JsonObject, tuple[str, ...]]:
        """Return the arguments after repairs, and the paths that were repaired. Raises InvalidArguments."""
        if not isinstance(sent, dict):
            raise InvalidArguments("The arguments must be a JSON object.")
        if self.by_alias:
            sent = self._without_aliases(sent)
        try:
            _require_finite(sent)
            if self._validator.is_valid(sent):
                return sent, ()
            repaired: list[str] = []
            given = _decode_strings(sent, self.view, (), repaired)
            if repaired:
                _require_finite(given)
                if self._validator.is_valid(given):
                    return given, tuple(repaired)
            if _too_costly_to_explain(given, self.view):
                raise InvalidArguments("The arguments do not fit the schema. Send fewer at once to be told where.")
            raise invalid_arguments(self._messages(self._validator.iter_errors(given)))
        except InvalidArguments:
            raise
        except (ValueError, RecursionError) as error:
            raise invalid_arguments([f"The arguments are not plain JSON ({error})"]) from None

    def _without_aliases(self, sent: JsonObject) -> JsonObject:
        for alias, name in self.by_alias.items():
            if alias in sent and name in sent:
                raise invalid_arguments([f"{alias!r} stands for {format_path((name,))}. Send only one of them"])
        return {self.by_alias.get(key, key): value for key, value in sent.items()}

    def _messages(self, errors: Iterable["ValidationError"]) -> Iterator[str]:
        for error in errors:
            path, kind = tuple(error.instance_path), error.kind.name
            if branches := _plausible_branches(error):
                yield from self._messages(branches[0])
            elif kind == "additionalProperties":
                known = self._failed_subschema(error).get("properties", ())
                yield from (undeclared_message((*path, name), known) for name in _detail(error, "unexpected"))
            elif kind == "required":
                yield f"{format_path((*path, _detail(error, 'property')))} is required"
            else:
                yield (
                    f"{format_path(path)} must be {expected}"
                    if (expected := _expected(error))
                    else _library_message(error)
                )

    def _failed_subschema(self, error: "ValidationError") -> JsonObject:
        """Return the subschema that holds the keyword that failed."""
        node: Any = self.schema
        try:
            for step in error.schema_path[:-1]:
                node = node[step]
        except (LookupError, TypeError):  # the path starts at an embedded `$id`
            return {}
        return node if isinstance(node, dict) else {}


def invalid_arguments(messages: Iterable[str]) -> InvalidArguments:
    """Return one short error made of the first few messages."""
    first = [clip(message, 400).rstrip(".") for message in islice(messages, _MAX_MESSAGES + 1)]
    sentences = [text if text.endswith("?") else f"{text}." for text in dict.fromkeys(first[:_MAX_MESSAGES])]
    return InvalidArguments(" ".join(sentences) + (" There are more errors." if len(first) > _MAX_MESSAGES else ""))


def undeclared_message(path: Path, known: Iterable[str]) -> str:
    """Return the message for a key that the schema does not declare."""
    names = list(known)
    hint = nearest(str(path[-1]), names) or (f" Use only: {', '.join(names)}" if names else " Leave it out")
    return f"{format_path(path)} is not declared.{hint}"


def format_path(path: Sequence[str | int]) -> str:
    """Return a path as a message shows it, such as `'items[0].price'`."""
    return repr(clip(_dotted(path), 100)) if path else "The arguments"


def clip(text: str, length: int) -> str:
    """Return the text, cut to `length` characters with an ellipsis if it is longer."""
    return text if len(text) <= length else f"{text[: length - 3]}..."


def _dotted(path: Sequence[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def _detail(error: "ValidationError", name: str) -> Any:
    return getattr(error.kind, name)


def _library_message(error: "ValidationError") -> str:
    return f"{format_path(error.instance_path)}: {error.message}"


def _expected(error: "ValidationError") -> str:
    """Describe what would have been valid, for an error about a type or a choice. Empty for other errors."""
    match error.kind.name:
        case "type":
            return " or ".join(_TYPES.get(name, name) for name in _detail(error, "types"))
        case "enum":
            return "one of " + ", ".join(map(dumps, _detail(error, "options")[:50]))
        case "const":
            return dumps(_detail(error, "expected_value"))
    here = (inner for branch in _branches(error) for inner in branch if inner.instance_path == error.instance_path)
    return " or ".join(dict.fromkeys(filter(None, map(_expected, here))))


def _branches(error: "ValidationError") -> list[list["ValidationError"]]:
    """Return the errors of each member of a union. Empty unless every member failed."""
    branches = _detail(error, "context") if error.kind.name in ("anyOf", "oneOf") else []
    return branches if all(branches) else []


def _plausible_branches(error: "ValidationError") -> list[list["ValidationError"]]:
    """Return the errors of the union's members that have the value's type, the closest member first."""
    typed = [
        branch
        for branch in _branches(error)
        if not any(e.instance_path == error.instance_path and e.kind.name in ("type", "enum", "const") for e in branch)
    ]
    return sorted(typed, key=lambda branch: (any(e.kind.name == "const" for e in branch), len(branch)))


def _decode_strings(value: Json, view: SchemaView, path: Path, repaired: list[str]) -> Json:
    """Return a copy in which JSON inside a string is decoded wherever the schema allows no string."""
    if path and view.types is None:
        return value
    if isinstance(value, dict):
        return {key: _decode_strings(item, view.field(key), (*path, key), repaired) for key, item in value.items()}
    if isinstance(value, list):
        return [_decode_strings(item, view.item, (*path, index), repaired) for index, item in enumerate(value)]
    if isinstance(value, str) and "string" not in (view.types or ()):
        try:
            inside = loads(value)
        except ValueError:
            return value
        if not isinstance(inside, str):
            repaired.append(_dotted(path))
            return inside
    return value


def _too_costly_to_explain(value: Json, view: SchemaView) -> bool:
    """Whether listing the errors could take too long.

    The validator lists every error under every member of a union, each with a copy of the offending value.
    """
    cost, waiting = 0, [(value, view, 1, 1)]
    while waiting and cost <= _MAX_EXPLANATION_COST:
        value, view, depth, ways = waiting.pop()
        ways *= view.schema_count
        cost += depth * ways * (1 + len(value) // 1000 if isinstance(value, str) else 1)
        if isinstance(value, dict):
            waiting += [(item, view.field(key), depth + 1, ways) for key, item in value.items()]
        elif isinstance(value, list):
            waiting += [(item, view.item, depth + 1, ways) for item in value]
    return cost > _MAX_EXPLANATION_COST


def _require_finite(value: Json) -> None:
    """Reject NaN and infinity, which the validator would take for null. `1e999` is parsed as infinity."""
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, float):
            if not math.isfinite(item):
                raise InvalidArguments("A number in the arguments is too large, or is not a number.")
        elif isinstance(item, (dict, list)):
            _require_finite(item)
