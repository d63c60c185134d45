"""Asking sources for their tools."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypeAlias

from sayso.core.errors import SaysoError
from sayso.core.operation import Operation, Source
from sayso.core.settings import Reveal
from sayso.runtime.listing_wait import listed_in_time

ListingResult: TypeAlias = Sequence[Operation] | str
"""A source's tools, or why it could not list them."""


async def list_all(sources: Sequence[Source], reveal: Reveal) -> list[ListingResult]:
    """Returns each source's listing. The sources are asked concurrently, and one that fails leaves the others."""
    listings = (listed_in_time(source, partial(_list, source, reveal)) for source in sources)
    if len(sources) < 2:  # spares the task that `gather` would make at every step
        return [await listing for listing in listings]
    return await asyncio.gather(*listings)


async def _list(source: Source, reveal: Reveal) -> ListingResult:
    try:
        return await source.operations(reveal)
    except Exception as error:
        return str(error) if isinstance(error, SaysoError) else f"The source {source.name!r} failed: {error!r}"


def listed_tools(listings: Mapping[str, ListingResult]) -> dict[str, Sequence[Operation]]:
    """Returns the listings of the sources that are up."""
    return {source: listing for source, listing in listings.items() if not isinstance(listing, str)}


def are_same(listings: Sequence[object], others: Sequence[object]) -> bool:
    """True if no source's listing has changed. A source returns the same object for as long as its tools stay."""
    return all(a is b or (isinstance(a, str) and a == b) for a, b in zip(listings, others, strict=True))
