"""Searching the web, with each hit as a source."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Protocol, TypeAlias

from pydantic import Field

from sayso.core.threads import call_any
from sayso.core.values import Result
from sayso.research.lookups import name_of
from sayso.tools import tool

MAX_HITS = 20


@dataclass(frozen=True)
class Hit:
    """One page that a search found."""

    title: str
    url: str
    snippet: str


Hits: TypeAlias = Sequence[Hit | Mapping[str, str]]


class WebSearchClient(Protocol):
    """A search engine. It may have a `name` to show the model."""

    def search(self, query: str, limit: int = 5) -> Hits | Awaitable[Hits]:
        """The best hits first. It may be `async`. Raises ToolError if the engine cannot answer."""


def web_search(
    client: WebSearchClient, *, name: str = "web_search", cache_for: float | str | None = None
) -> Callable[..., Awaitable[Result]]:
    """A tool that searches with this client. Its results are untrusted."""
    description = f"Search the web with {name_of(client)}. Each hit has a title, a URL and a snippet."

    @tool(severity="read-only", name=name, description=description, untrusted=True, cache_for=cache_for)
    async def search(
        query: Annotated[str, Field(min_length=1, max_length=400)],
        limit: Annotated[int, Field(ge=1, le=MAX_HITS)] = 5,
    ) -> Result:
        found = list(await call_any(partial(client.search, query, limit=limit)))[:limit]
        hits = [Hit(hit["title"], hit["url"], hit["snippet"]) if isinstance(hit, Mapping) else hit for hit in found]
        return Result(hits, sources=list(dict.fromkeys(hit.url for hit in hits)))

    return search
