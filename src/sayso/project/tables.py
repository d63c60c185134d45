"""Reading TOML as people write it, and turning its tables into keywords that have been checked."""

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
    """Puts the place before the message of any ConfigError."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from error.__cause__


def read_toml(file: Path) -> dict[str, Any]:
    """The file's tables. A byte order mark and any kind of line end are fine."""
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
        raise ConfigError(f"The file is not valid TOML: {error}.{_culprit(text, str(error))}") from None


def _culprit(text: str, problem: str) -> str:
    """The character at fault, which may be invisible. The line is not quoted, as it may hold a key."""
    if "\\" in problem or "hex" in problem:
        return " Write a Windows path in 'single quotes', or with /."
    if not (place := re.search(r"line (\d+), column (\d+)", problem)):
        return ""
    character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    if character and (character == "`" or not character.isascii()):
        return f" The character there is {unicodedata.name(character, ascii(character)).lower()}: remove or retype it."
    return ' Text needs "quotes" around it.' if "Invalid value" in problem and character.isalpha() else ""


def checked(table: Table, types: Mapping[str, Any]) -> dict[str, Any]:
    """The table's values, each as its type. Where a list is wanted, one item stands for a list of one."""
    require_known(table, types)
    values = {}
    for key, value in table.items():
        wants_list = any(
            get_origin(each) in (list, Sequence) for each in (types[key], *getattr(types[key], "__args__", ()))
        )
        if isinstance(value, bool) and not {bool, Any} & {types[key], *getattr(types[key], "__args__", ())}:
            raise ConfigError(f"The key {key!r} has a wrong value. It is no switch.")
        adapter: TypeAdapter[Any] = TypeAdapter(list[types[key]], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
        try:
            values[key] = adapter.validate_python([[value] if wants_list and not isinstance(value, list) else value])[0]
        except ValidationError as error:
            first = error.errors()[0]
            cause = str(first.get("ctx", {}).get("error") or first["msg"]).replace("dictionary", "table").rstrip(".")
            raise ConfigError(f"The key {key!r} has a wrong value. {cause}.") from None
    return values


def build(factory: Callable[..., T], table: Table, *arguments: object, **offered: object) -> T:
    """Calls the factory with the table as its keywords, and with those of `offered` that it takes."""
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
    """What the table's `kind` names, and its other keys."""
    rest = dict(table)
    kind = str(rest.pop("kind", "")).strip().lower().replace("_", "-").replace(" ", "-")
    if kind not in kinds:
        fault = f"There is no kind {table['kind']!r}.{nearest(kind, kinds)}" if kind else "The key 'kind' is missing."
        raise ConfigError(f"{fault} The kinds are {', '.join(kinds)}.")
    return kinds[kind], rest
