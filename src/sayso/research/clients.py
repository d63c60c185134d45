"""Search clients for SearXNG and Brave."""

import asyncio
import html
import os
from collections.abc import Mapping
from dataclasses import replace

from sayso.core.errors import ConfigError, OutcomeUnknown, RemoteError, ToolError
from sayso.core.json import Json, JsonObject
from sayso.research.search import MAX_HITS, Hit
from sayso.runtime.pipeline.run_context import current_context
from sayso.sources.remote import validate_url

SECONDS = 20


async def get_json(url: str, query: Mapping[str, str | int], headers: Mapping[str, str]) -> JsonObject:
    """Fetches a JSON object. Raises ToolError, whose message quotes neither the request nor the response."""
    from sayso.sources.http_client import HttpClient, Throttled, parse_json, read  # aiohttp is slow to import

    try:
        async with (
            asyncio.timeout(SECONDS),
            HttpClient(url, {"Accept": "application/json", **headers}) as web,
            web.request("GET", web.url.update_query(query)) as response,
        ):
            if response.status != 200:
                raise ToolError(f"it answered {response.status} {response.reason}")
            reply = parse_json(await read(response))
    except TimeoutError:
        raise ToolError(f"it did not answer within {SECONDS} s") from None
    except Throttled:
        raise
    except (OutcomeUnknown, RemoteError, ToolError, ConfigError) as error:
        raise ToolError(str(error).removesuffix("; check the source's headers")) from None
    if not isinstance(reply, dict):
        raise ToolError("its answer is no JSON object")
    return reply


def _hits(results: Json, snippet: str, limit: int) -> list[Hit]:
    if not isinstance(results, list):
        raise ToolError("its answer has no list of results")
    pages = (
        each for each in results if isinstance(each, dict) and str(each.get("url")).startswith(("http:", "https:"))
    )
    return [Hit(str(page.get("title") or ""), page["url"], str(page.get(snippet) or "")) for page in pages][:limit]


class SearxngClient:
    """A SearXNG instance, by its base address. Its `settings.yml` must list `json` under `search.formats`."""

    name = "SearXNG"

    def __init__(self, url: str) -> None:
        self._url = validate_url(self.name, url).rstrip("/").removesuffix("/search") + "/search"

    async def search(self, query: str, limit: int = 5) -> list[Hit]:
        """Returns the best hits of the first page. Raises ToolError if there are none and an engine did not answer."""
        try:
            reply = await get_json(self._url, {"q": query, "format": "json"}, {})
            hits = _hits(reply.get("results"), "content", limit)
        except ToolError as error:
            refused = "it answered 403, as it does unless `search.formats` in its settings.yml has json"
            raise ToolError(
                f"SearXNG could not search: {refused if 'answered 403' in str(error) else error}."
            ) from None
        if not hits and reply.get("unresponsive_engines"):
            raise ToolError("SearXNG found nothing, and some of its engines did not answer. Try again later.")
        return hits


class BraveClient:
    """Brave's Search API. The key is BRAVE_API_KEY unless it is given."""

    name = "Brave Search"

    def __init__(self, api_key: str | None = None, *, url: str = "https://api.search.brave.com/res/v1") -> None:
        self._key = (api_key or os.environ.get("BRAVE_API_KEY", "")).strip()
        if not self._key:
            raise ConfigError("Brave Search needs a key. Pass `api_key`, or set BRAVE_API_KEY.")
        self._url = validate_url(self.name, url).rstrip("/") + "/web/search"

    async def search(self, query: str, limit: int = 5) -> list[Hit]:
        """Up to 20 hits, as plain text. A 429 is waited out, unless the limit lasts long."""
        from sayso.research.throttling import with_retries  # it imports aiohttp

        if context := current_context.get(None):
            context.journal.store.secrets.learn(self._key)
        # With spellcheck, Brave would search for another company than the one with the unusual name.
        asked = {"q": query, "count": str(min(limit, MAX_HITS)), "text_decorations": "false", "spellcheck": "false"}
        try:
            reply = await with_retries(lambda: get_json(self._url, asked, {"X-Subscription-Token": self._key}))
            web = reply.get("web") or {"results": [] if reply.get("type") == "search" else None}  # absent if no hits
            hits = _hits(isinstance(web, dict) and web.get("results"), "description", limit)
        except ToolError as error:
            raise ToolError(f"Brave could not search: {error}.") from None
        return [replace(hit, title=html.unescape(hit.title), snippet=html.unescape(hit.snippet)) for hit in hits]
