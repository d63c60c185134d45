"""Checks JSON against the TypedDicts of a vendor's SDK. Pydantic checks their `Iterable` fields only lazily."""

import types
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict


@cache
def _fields(kind):
    hints = get_type_hints(kind, include_extras=True)
    return hints, {name for name, hint in hints.items() if get_origin(hint) is Required}


def misfit(value, hint, path="body"):
    """Where the value departs from the type, an unknown key included, or None if it fits."""
    origin, arguments = get_origin(hint), get_args(hint)
    wrong = f"{path} is {value!r:.80}"
    if hint in (object, Any):
        return None
    if origin in (Required, NotRequired, Annotated):
        return misfit(value, arguments[0], path)
    if origin in (Union, types.UnionType):
        faults = []
        for option in arguments:
            if (fault := misfit(value, option, path)) is None:
                return None
            faults.append(fault)
        return max(faults, key=lambda fault: len(fault.split()[0]))
    if origin is Literal:
        return None if value in arguments else wrong
    if is_typeddict(hint):
        hints, required = _fields(hint)
        if not isinstance(value, dict):
            return wrong
        if odd := (value.keys() - hints.keys()) | (required - value.keys()):
            return f"{path} has or lacks {sorted(odd)}"
        return _first(misfit(item, hints[key], f"{path}.{key}") for key, item in value.items())
    if origin in (dict, Mapping):
        return _first(misfit(item, arguments[1], path) for item in value.values()) if type(value) is dict else wrong
    if origin is not None:
        return _first(misfit(item, arguments[0], f"{path}[]") for item in value) if type(value) is list else wrong
    return None if type(value) is hint or (hint is float and type(value) is int) else wrong


def _first(faults):
    return next(filter(None, faults), None)
