"""JSON as Sayso reads and writes it: whole numbers stay exact, and NaN is not a number."""

from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import Any, Literal, TypeAlias

import orjson
import pydantic_core

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]


def dumps(value: object, *, odd_numbers: Literal["strings", "constants"] = "strings") -> str:
    """Compact JSON for anything that Pydantic can serialize. Raises ValueError for the rest.

    NaN and infinity become text. As `constants` they stay what they are, for `loads` to refuse.
    """
    try:
        return pydantic_core.to_json(value, inf_nan_mode=odd_numbers).decode()
    except ValueError as error:
        if "surrogate" not in str(error):
            raise
        return pydantic_core.to_json(map_strings(value, well_formed), inf_nan_mode=odd_numbers).decode()


def encoded(value: Json) -> bytes:
    """`dumps` in UTF-8, and quicker, for what holds only JSON values and dataclasses, and no NaN."""
    try:
        return orjson.dumps(value)
    except TypeError:  # a whole number past 64 bits, or a lone surrogate
        return dumps(value).encode()


def loads(text: str | bytes) -> Json:
    """The value in the text. Raises ValueError."""
    return pydantic_core.from_json(well_formed(text) if isinstance(text, str) else text, allow_inf_nan=False)


def plain(value: object) -> Json:
    """A copy made of JSON types only: the value as it will be after a trip through the store. Raises ValueError.

    It must be shallow enough to be read back from inside an event, and the parser takes 200 levels in all.
    """
    if value is None or type(value) is str:
        return value and well_formed(value)
    return loads(f"[[[[[[[[{dumps(value)}]]]]]]]]")[0][0][0][0][0][0][0][0]


def as_text(value: Json) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dumps(value)


def well_formed(text: str) -> str:
    """The text with lone surrogates replaced. File names and command lines can hold them; UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def map_strings(value: Json, change: Callable[[str], str]) -> Json:
    """A copy with every string changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_strings(key, change): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    return value


def leaves(value: Json) -> Iterator[str]:
    """Every key and scalar in the value as unescaped text, in order."""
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
    """128 bits, in hex, that differ when the values do. The order of an object's keys does not count."""
    return sha256(dumps(_ordered(values)).encode()).hexdigest()[:32]


def _ordered(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _ordered(value[key]) for key in sorted(value)}
    return [_ordered(item) for item in value] if isinstance(value, list | tuple) else value
