"""The annotations that most tools use. They need no Pydantic schema, which keeps start-up short."""

import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from sayso.core.json import Json, JsonObject

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


@dataclass(frozen=True)
class Plain:
    """A type whose Python values are JSON values."""

    schema: JsonObject
    convert: Callable[[Json], Any]
    """Copies a value that fits the schema. JSON does not tell 1 from 1.0, and Python does."""


def plain_type(annotation: Any) -> Plain | None:
    """For scalars, choices of text, and lists and optionals of those. None for anything else."""
    if type(annotation) is type:
        return Plain({"type": _SCALARS[annotation]}, annotation) if annotation in _SCALARS else None
    origin, inside = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal and len(inside) > 1 and all(type(choice) is str for choice in inside):
        return Plain({"enum": list(inside), "type": "string"}, str)
    if origin is list and len(inside) == 1 and (item := plain_type(inside[0])):
        return Plain({"items": item.schema, "type": "array"}, lambda items: list(map(item.convert, items)))
    if origin in (typing.Union, types.UnionType) and inside[1:] == (types.NoneType,) and (one := plain_type(inside[0])):
        return Plain({"anyOf": [one.schema, {"type": "null"}]}, lambda v: None if v is None else one.convert(v))
    return None
