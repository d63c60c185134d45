"""Llama Stack's routes for tool groups and connectors."""

from contextlib import AsyncExitStack

from yarl import URL

from sayso.core.errors import OutcomeUnknown, RemoteError, SourceError, ToolError, nearest
from sayso.core.json import Json, JsonObject, dumps
from sayso.core.operation import Invocation
from sayso.core.values import Result
from sayso.sources import web
from sayso.sources.blocks import result_of
from sayso.sources.link import Definition, Gone, Link, Listing, trace_context

CONNECTOR_ROUTES = ("v1beta/connectors", "v1alpha/admin/connectors", "v1alpha/connectors")
IMAGE_STARTS = {"iVBORw": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}  # base64


async def connector_url(url: str, headers: dict[str, str], group: str) -> str | None:
    """None if the server has this tool group, else the address of the connector by its name. Raises SourceError."""
    async with web.Web(url, headers) as client:
        known = [str(entry.get("identifier")) for entry in await _entries(client, client.url / "v1/toolgroups")]
        if group in known:
            return None
        for route in CONNECTOR_ROUTES:
            for entry in await _entries(client, client.url / route):
                if entry.get("connector_id") in (group, group.removeprefix("mcp::")):
                    return str(entry.get("url"))
                known.append(str(entry.get("connector_id")))
    raise SourceError(f"it has no tool group or connector {group!r}.{nearest(group, known)}")


class ToolGroupLink(Link):
    """A tool group on a server up to 0.6.1."""

    def __init__(self, url: str, headers: dict[str, str], group: str) -> None:
        super().__init__()
        self._url, self._headers, self._group = url, headers, group

    async def open(self, stack: AsyncExitStack) -> None:
        """Makes the pool of connections."""
        self._web = await stack.enter_async_context(web.Web(self._url, self._headers))

    def can_be_shared(self) -> bool:
        """Its routes have no sessions, so only a cookie could carry state."""
        return self._web.give_up_cookies()

    async def listing(self) -> Listing:
        """The group's tools."""
        tools = await _entries(self._web, (self._web.url / "v1/tools").update_query(toolgroup_id=self._group))
        if not tools:  # how Llama Stack reports a group whose own server is down
            raise SourceError(f"it lists no tools in {self._group!r}; check the server behind that group")
        return Listing([_definition(tool) for tool in tools if isinstance(tool.get("name"), str)])

    async def call(self, tool: Definition, invocation: Invocation) -> Result:
        """Invokes the tool."""
        await self._confirm(tool)
        url = self._web.url / "v1/tool-runtime/invoke"
        request = dumps({"tool_name": tool.name, "kwargs": dict(invocation.arguments)}).encode()
        headers = {"Content-Type": "application/json", **trace_context()}
        async with self._web.request("POST", url, request, headers) as response:
            body = await web.read(response)
        if response.status == 200 and isinstance(reply := web.parsed(body), dict):
            return _result(reply)
        # Even a 400 can come after the tool has run, when Llama Stack cannot pass on its result.
        raise (RemoteError if response.status == 400 else web.error_for(response.status))(web.described(response, body))

    async def _confirm(self, tool: Definition) -> None:
        """An invocation names no group, so the name must lead to this very tool. After a restart it leads nowhere."""
        try:
            async with self._web.request("GET", self._web.url / "v1/tools" / tool.name) as response:
                found = web.parsed(await web.read(response))
        except (OutcomeUnknown, RemoteError) as error:
            raise Gone(str(error)) from None
        if response.status != 200 or not isinstance(found, dict):
            raise Gone(f"Llama Stack does not know it (status {response.status})")
        if (group := found.get("toolgroup_id")) != self._group:
            raise ToolError(f"Llama Stack would run the tool of that name in {group!r}; rename one of the two")
        if _definition(found) != tool:
            raise Gone("its server has changed it since it was listed")


async def _entries(client: web.Web, url: URL) -> list[JsonObject]:
    """The objects that a route lists; none if the server lacks the route."""
    async with client.request("GET", url) as response:
        body = await web.read(response)
    match response.status, web.parsed(body):
        case 200, {"data": list(entries)}:
            return [entry for entry in entries if isinstance(entry, dict)]
        case 404, _:
            return []
    raise SourceError(web.described(response, body))


def _definition(tool: JsonObject) -> Definition:
    hints = {"outputSchema": tool["output_schema"]} if tool.get("output_schema") else {}
    return Definition(tool.get("name", ""), str(tool.get("description") or ""), tool.get("input_schema") or {}, hints)


def _result(reply: JsonObject) -> Result:
    content, error = reply.get("content") or [], reply.get("error_message")
    items = [*([error] if error else []), *(content if isinstance(content, list) else [content])]
    audit = {"metadata": reply.get("metadata"), "error_code": reply.get("error_code")}
    return result_of([_block(item) for item in items], None, failed=bool(error or reply.get("error_code")), audit=audit)


def _block(item: Json) -> Json:
    match item:
        case str(text):
            return {"type": "text", "text": text}
        case {"type": "image", "image": {"data": str(data)}}:  # Llama Stack drops the media type
            kinds = (kind for start, kind in IMAGE_STARTS.items() if data.startswith(start))
            return {"type": "blob", "blob": data, "mimeType": next(kinds, "application/octet-stream")}
        case {"type": "image", "image": {"url": {"uri": str(uri)}}}:
            return {"type": "resource_link", "uri": uri}
    return item
