"""The names of the tools that have been called, as totals and filters use them."""

import re
from collections.abc import Sequence

from sayso.store.backends.driver import Transaction

NO_SUCH_TOOL = "(no such tool)"
"""Stands for the made-up names that are not even written as `source.operation`, in totals and in filters."""

# Jumps from name to name in the index, so the cost grows with the tools and not with the calls.
_CALLED = """
    WITH RECURSIVE names (name) AS (
        SELECT min(tool) FROM calls
        UNION ALL SELECT (SELECT min(tool) FROM calls WHERE tool > name) FROM names WHERE name IS NOT NULL
    ) SELECT name FROM names WHERE name IS NOT NULL
"""


def counted_as(tool: str) -> str:
    """Returns the name under which a tool's calls are added up."""
    return tool if "." in tool else NO_SUCH_TOOL


def matching(tx: Transaction, tool: str | None, words: str | None) -> Sequence[str | None]:
    """Returns the names that equal `tool` and contain all of `words`. `[None]` means any name."""
    if not words and tool != NO_SUCH_TOOL:
        return [tool]
    parts = re.split(r"[\s_-]+", (words or "").casefold())
    return [
        name
        for (name,) in tx.execute(_CALLED).fetchall()
        if tool in (None, name, counted_as(name)) and all(part in name.casefold() for part in parts)
    ]
