"""Listings, one page at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from sayso.store import Store, Transaction
from sayso.store.repositories.listings import UNCERTAIN_FILTER, Filter

__all__ = ["UNCERTAIN_FILTER", "Filter", "Page", "read_page"]

T = TypeVar("T")

MOST_SCANNED = 400
"""How many rows one page looks at. Where the principal may see few of them, the page is short and has a `next`."""


@dataclass(frozen=True)
class Page(Generic[T]):
    """Newest first. Pass `next` as `before` for more, until it is null."""

    items: list[T]
    next: str | None


def read_page(
    store: Store, find_ids: Callable[[Transaction, Filter], list[str]], wanted: Filter, read: Callable[[str], T | None]
) -> Page[T]:
    """Return one page of what `find_ids` lists. `read` gives the item for an id, or None to leave it out."""

    def ids(before: str | None, limit: int) -> list[str]:
        narrowed = replace(wanted, before=before, limit=limit)
        return store.read(lambda tx: find_ids(tx, narrowed))

    most_scanned = max(MOST_SCANNED, wanted.limit)
    items, last_id = list[T](), None
    found = ids(wanted.before, wanted.limit + 1)
    for scanned, found_id in enumerate(found):
        if len(items) == wanted.limit or scanned == most_scanned:
            return Page(items, last_id)
        last_id = found_id
        if (item := read(found_id)) is not None:
            items.append(item)
        if scanned == wanted.limit:  # some were left out, so the first query was too short
            found += ids(found_id, most_scanned)
    return Page(items, None)
