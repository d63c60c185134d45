"""Finding tools by words, with SQLite's BM25 ranking."""

import re
import sqlite3
import threading
from collections.abc import Iterator, Sequence

from sayso.core.json import Json
from sayso.core.messages import ToolSpec

_WEIGHTS = "2, 1, 1"
"""For a tool's name, its description and its parameters."""
_QUERY_WORDS = 200
_KEPT = 16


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


class Index:
    """A full-text index over some tools."""

    def __init__(self, specs: Sequence[ToolSpec]) -> None:
        self.specs = specs
        self._lock = threading.Lock()
        self._sql = sqlite3.connect(":memory:", check_same_thread=False)
        self._sql.execute("CREATE VIRTUAL TABLE tools USING fts5(name, description, parameters, tokenize = porter)")
        texts = ((spec.name, spec.description, " ".join(_parameters(spec.schema))) for spec in specs)
        self._sql.executemany(
            "INSERT INTO tools VALUES (?, ?, ?)", ([" ".join(_words(t)) for t in row] for row in texts)
        )

    def __del__(self) -> None:
        self._sql.close()

    def search(self, query: str, limit: int) -> list[ToolSpec]:
        """The best matches first. The query is words only: nothing in it is search syntax."""
        words = " OR ".join(f'"{word}"' for word in list(dict.fromkeys(_words(query[:10_000])))[:_QUERY_WORDS])
        ranked = f"SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, {_WEIGHTS}) LIMIT ?"
        with self._lock:
            return [self.specs[row - 1] for (row,) in self._sql.execute(ranked, (words or '""', limit))]


_indexes: dict[tuple[int, ...], Index] = {}


def index_of(specs: Sequence[ToolSpec]) -> Index:
    """The index of these tools, made once while they are in use. It holds them, so their ids stay their own."""
    if (index := _indexes.get(key := tuple(map(id, specs)))) is None:
        if len(_indexes) >= _KEPT:
            _indexes.clear()
        index = _indexes[key] = Index(specs)
    return index
