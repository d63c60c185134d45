"""The definitions of remote tools that were accepted. A tool that differs from its pin is held."""

from collections.abc import Mapping
from dataclasses import dataclass

from sayso.core.json import JsonObject, dumps, loads
from sayso.store.backends.driver import Transaction
from sayso.store.repositories import revisions


@dataclass(frozen=True)
class SourcePins:
    source: str
    definitions: Mapping[str, JsonObject]
    """By the tool's name within the source."""


def read_all(tx: Transaction) -> list[SourcePins]:
    rows = tx.execute("SELECT source, definitions FROM pins ORDER BY source").fetchall()
    return [SourcePins(source, loads(definitions)) for source, definitions in rows]


def exist(tx: Transaction, source: str) -> bool:
    """True if the source has been pinned, even with no tools."""
    return bool(tx.execute("SELECT 1 FROM pins WHERE source = ?", (source,)).fetchall())


def put(tx: Transaction, pins: SourcePins) -> None:
    query = "INSERT INTO pins VALUES (?, ?) ON CONFLICT (source) DO UPDATE SET definitions = excluded.definitions"
    tx.execute(query, (pins.source, dumps(pins.definitions)))
    revisions.advance_policy(tx)
