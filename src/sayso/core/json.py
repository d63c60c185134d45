"""JSON as Sayso reads and writes it: whole numbers stay exact, and NaN is not a number."""

from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import Any, Literal, TypeAlias

import orjson
import pydantic_core

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]


def dumps(value: object, *, odd_numbers: Literal["strings", "constants"] = "strings") -> str:
    """Return compact JSON for anything that Pydantic can serialize. Raises ValueError for anything else.

    NaN and infinity become strings. With `odd_numbers="constants"` they stay bare, so that `loads` refuses them.
    """
    try:
        return pydantic_core.to_json(value, inf_nan_mode=odd_numbers).decode()
    except ValueError as error:
        if "surrogate" not in str(error):
            raise
        return pydantic_core.to_json(map_strings(value, well_formed), inf_nan_mode=odd_numbers).decode()


def encoded(value: Json) -> bytes:
    """Return `dumps(value)` in UTF-8, faster. The value must hold only JSON values and dataclasses, and no NaN."""
    try:
        return orjson.dumps(value)
    except TypeError:  # a whole number past 64 bits, or a lone surrogate
        return dumps(value).encode()


def loads(text: str | bytes) -> Json:
    """Parse JSON text. Raises ValueError."""
    return pydantic_core.from_json(well_formed(text) if isinstance(text, str) else text, allow_inf_nan=False)


def plain(value: object) -> Json:
    """Return a copy made of JSON types only, as the value will be after it is stored. Raises ValueError.

    The parser takes 200 levels of nesting. The brackets here use up those that an event adds around the value.
    """
    if value is None or type(value) is str:
        return value and well_formed(value)
    return loads(f"[[[[[[[[{dumps(value)}]]]]]]]]")[0][0][0][0][0][0][0][0]


def as_text(value: Json) -> str:
    """Return a string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else dumps(value)


def well_formed(text: str) -> str:
    """Return the text with lone surrogates replaced. File names and command lines can hold them; UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def map_strings(value: Json, change: Callable[[str], str]) -> Json:
    """Return a copy with `change` applied to every string, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    return value


def leaves(value: Json) -> Iterator[str]:
    """Yield every key and scalar in the value as unescaped text, in order."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from leaves(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    elif value is not None:
        yield as_text(value)


def fingerprint(*values: Json) -> str:
    """Return a 128-bit hash of the values, in hex. The order of an object's keys makes no difference."""
    return sha256(dumps(_ordered(values)).encode()).hexdigest()[:32]


def _ordered(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _ordered(value[key]) for key in sorted(value)}
    return [_ordered(item) for item in value] if isinstance(value, list | tuple) else value
