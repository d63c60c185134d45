"""Finding tools by words, with SQLite's BM25 ranking."""

import re
import sqlite3
import threading
from collections.abc import Iterator, Sequence

from sayso.core.json import Json
from sayso.core.messages import ToolSpec

_WEIGHTS = "2, 1, 1"
"""For a tool's name, its description and its parameters."""
_MAX_QUERY_WORDS = 200
_MAX_INDEXES = 16


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))


def _parameters(schema: Json) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from schema["properties"] if isinstance(schema.get("properties"), dict) else ()
        for key, value in schema.items():
            yield from map(str, [value]) if key in ("description", "enum") else _parameters(value)
    elif isinstance(schema, list):
        for each in schema:
            yield from _parameters(each)


class ToolIndex:
    """A full-text index over some tools."""

    def __init__(self, specs: Sequence[ToolSpec]) -> None:
        self.specs = specs
        self._lock = threading.Lock()
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        self._connection.execute(
            "CREATE VIRTUAL TABLE tools USING fts5(name, description, parameters, tokenize = porter)"
        )
        texts = ((spec.name, spec.description, " ".join(_parameters(spec.schema))) for spec in specs)
        self._connection.executemany(
            "INSERT INTO tools VALUES (?, ?, ?)", ([" ".join(_words(t)) for t in row] for row in texts)
        )

    def __del__(self) -> None:
        self._connection.close()

    def search(self, query: str, limit: int) -> list[ToolSpec]:
        """Returns the best matches first. The query is plain words, and nothing in it is read as search syntax."""
        words = " OR ".join(f'"{word}"' for word in list(dict.fromkeys(_words(query[:10_000])))[:_MAX_QUERY_WORDS])
        ranked = f"SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, {_WEIGHTS}) LIMIT ?"
        with self._lock:
            return [self.specs[row - 1] for (row,) in self._connection.execute(ranked, (words or '""', limit))]


_indexes: dict[tuple[int, ...], ToolIndex] = {}


def index_of(specs: Sequence[ToolSpec]) -> ToolIndex:
    """Returns a cached index of these tools. The index keeps the specs alive, so their `id()` is a safe key."""
    if (index := _indexes.get(key := tuple(map(id, specs)))) is None:
        if len(_indexes) >= _MAX_INDEXES:
            _indexes.clear()
        index = _indexes[key] = ToolIndex(specs)
    return index
