"""The names of tools, arguments and Sayso's own things, which masking a secret must leave readable.

A password such as `postgres` is part of the name `postgres_query`. The name is public, so hiding that part would hide
nothing, and would stop the tool from working. Anywhere else the same letters are still masked.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sayso.core.json import Json, JsonObject, dumps
from sayso.core.operation import Operation

MASK = "[secret]"

_COMMANDS = ("calls", "check", "log", "secrets", "settings", "tools")
_OWN_NAMES = (MASK, "sayso.toml", "sayso_read_result", *(f"sayso {command}" for command in _COMMANDS))
_OWN_KEYS = ("content", "sources", "audit", "images", "failed", "untrusted", "data", "media_type")
"""The keys of a stored `Result`."""
_ID = r"(?:run|call)_[0-9a-f]{23}(?:[0-9a-f]{4})?"
_WORD = re.compile(r"[A-Za-z_-]{1,12}")
"""Only a secret that is an ordinary word can be one of a schema's choices by chance."""
_MOST_KEPT = 1024


@dataclass(frozen=True)
class Exemptions:
    """Where one spelling of a secret is part of a public name."""

    pattern: re.Pattern[str]
    """Matches the spelling, or as the group `name` a public name around it."""
    is_key: bool
    """True if the spelling is itself a name, and so stays where it is an object's key."""
    value_of: frozenset[str]
    """The keys under which the spelling is a value that a schema gives, such as one of an argument's choices."""

    def mask(self, text: str) -> str:
        """Returns the text with the spelling masked, except inside public names."""
        return self.pattern.sub(lambda found: found["name"] or MASK, text)


class PublicNames:
    """The names that stay readable. Exemptions are only worked out for a secret that turns up in some text."""

    def __init__(self) -> None:
        self._names: set[str] = set(_OWN_NAMES)
        self._schemas: dict[tuple[str, str], JsonObject] = {}
        self._exemptions: dict[str, Exemptions] = {}

    def add(self, names: Iterable[str]) -> None:
        """Keeps these names readable."""
        if new := set(names) - self._names:
            self._names.update(new)
            self._exemptions = {}

    def add_tool(self, operation: Operation) -> None:
        """Keeps a tool's names readable, and those of its arguments."""
        if self._schemas.get(key := (operation.source, operation.name)) is not operation.schema:
            self._schemas[key] = operation.schema
            self._names.update((*key, operation.full_name, operation.wire_name))
            self._exemptions = {}

    def exemptions(self, spelling: str) -> Exemptions:
        """Returns where this spelling of a secret must be left as it is."""
        if len(self._exemptions) >= _MOST_KEPT:
            self._exemptions = {}
        known = self._exemptions  # if another thread adds a name meanwhile, this result is not kept
        if spelling not in known:
            known[spelling] = self._find(spelling)
        return known[spelling]

    def _find(self, spelling: str) -> Exemptions:
        keys, value_of = {*_OWN_KEYS, *self._names}, set[str]()
        for (source, name), schema in self._schemas.copy().items():
            value_of |= {key for key, value in (("source", source), ("operation", name)) if value == spelling}
            if spelling in dumps(schema):
                keys.update(key for key, _ in _members(schema))
                value_of.update(_keys_with_value(schema, spelling))
        word = re.escape(spelling)
        names = [re.escape(key) for key in sorted(keys, key=len, reverse=True) if spelling in key and key != spelling]
        patterns = [rf"(?<!\w)(?:{'|'.join([*names, _ID])})(?!\w)", re.escape(MASK)]
        if spelling in keys:
            patterns += [rf'"{word}"\s*:', rf"(?<!\w){word}=(?!=)", rf"\bargs\.{word}\b"]
        patterns += [rf'"{re.escape(key)}"\s*:\s*"{word}"' for key in value_of]
        return Exemptions(re.compile(f"(?P<name>{'|'.join(patterns)})|{word}"), spelling in keys, frozenset(value_of))


def _members(value: Json) -> Iterator[tuple[str, Json]]:
    """Yields every key in a JSON value, at any depth, with its value."""
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _members(item)


def _keys_with_value(schema: JsonObject, text: str) -> set[str]:
    """Returns the keys, of the schema or of arguments, under which the schema itself gives this text as a value."""
    members = list(_members(schema))
    found = {key for key, value in members if value == text or (isinstance(value, list) and text in value)}
    keys = found & {"type", "required", "format"}
    if found & {"enum", "const"} and _WORD.fullmatch(text):
        keys.update(("enum", "const", "default"))
        for arguments in (value for key, value in members if key == "properties" and isinstance(value, dict)):
            keys.update(name for name, kind in arguments.items() if dumps(text) in dumps(kind) or "$ref" in dumps(kind))
    return keys
