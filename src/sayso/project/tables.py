"""Reading a TOML file, with helpful errors, and checking its tables against the parameters of a factory."""

import inspect
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from sayso.core.errors import ConfigError, nearest, require_known
from sayso.core.limits import MIB

T = TypeVar("T")
Table = Mapping[str, Any]
LARGEST_FILE = 16 * MIB


@contextmanager
def within(place: object) -> Iterator[None]:
    """Prefixes the message of any ConfigError raised inside the block with the place, such as a file or table."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from error.__cause__


def read_toml(file: Path) -> dict[str, Any]:
    """Returns the file's tables. The file may have a byte order mark, and any kind of line end."""
    try:
        if file.stat().st_size > LARGEST_FILE:
            raise ConfigError(f"The file is larger than {LARGEST_FILE:,} bytes.")
        text = file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError("The file is not UTF-8 text. Save it with that encoding.") from None
    except OSError as error:
        raise ConfigError(f"The file cannot be read: {error.strerror}.") from None
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"The file is not valid TOML: {error}.{_syntax_advice(text, str(error))}") from None


def _syntax_advice(text: str, problem: str) -> str:
    """Returns advice for a TOML error, such as the name of an invisible character that caused it.

    The line is never quoted, because it may hold an API key.
    """
    if "\\" in problem or "hex" in problem:
        return " Write a Windows path in 'single quotes', or with /."
    if not (place := re.search(r"line (\d+), column (\d+)", problem)):
        return ""
    character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    if character and (character == "`" or not character.isascii()):
        return f" The character there is {unicodedata.name(character, ascii(character)).lower()}: remove or retype it."
    return ' Text needs "quotes" around it.' if "Invalid value" in problem and character.isalpha() else ""


def checked(table: Table, types: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the table's values, each validated as its type. A single item is accepted where a list is expected."""
    require_known(table, types)
    values = {}
    for key, value in table.items():
        wants_list = any(
            get_origin(each) in (list, Sequence) for each in (types[key], *getattr(types[key], "__args__", ()))
        )
        if isinstance(value, bool) and not {bool, Any} & {types[key], *getattr(types[key], "__args__", ())}:
            raise ConfigError(f"The key {key!r} has a wrong value. It cannot be true or false.")
        adapter: TypeAdapter[Any] = TypeAdapter(list[types[key]], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
        try:
            values[key] = adapter.validate_python([[value] if wants_list and not isinstance(value, list) else value])[0]
        except ValidationError as error:
            first = error.errors()[0]
            cause = str(first.get("ctx", {}).get("error") or first["msg"]).replace("dictionary", "table").rstrip(".")
            raise ConfigError(f"The key {key!r} has a wrong value. {cause}.") from None
    return values


def build(factory: Callable[..., T], table: Table, *arguments: object, **offered: object) -> T:
    """Calls the factory with the table's values as keywords, after checking them against its annotations.

    An `offered` keyword is passed only if the factory has that parameter, and the table cannot set it.
    """
    parameters = list(inspect.signature(factory).parameters.values())[len(arguments) :]
    hints = get_type_hints(factory.__init__ if isinstance(factory, type) else factory)  # type: ignore[misc]
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    values = checked(table, {each.name: hints.get(each.name, Any) for each in named if each.name not in offered})
    values |= {each.name: offered[each.name] for each in named if each.name in offered}
    for each in named:
        if each.default is each.empty and each.name not in values:
            raise ConfigError(f"The key {each.name!r} is missing.")
    return factory(*arguments, **values)


def kind_of(table: Table, kinds: Mapping[str, T]) -> tuple[T, dict[str, Any]]:
    """Returns the entry of `kinds` that the table's `kind` names, and the table's other keys."""
    other_keys = dict(table)
    kind = str(other_keys.pop("kind", "")).strip().lower().replace("_", "-").replace(" ", "-")
    if kind not in kinds:
        fault = f"There is no kind {table['kind']!r}.{nearest(kind, kinds)}" if kind else "The key 'kind' is missing."
        raise ConfigError(f"{fault} The kinds are {', '.join(kinds)}.")
    return kinds[kind], other_keys
