"""Llama Stack's routes for tool groups and connectors."""

from contextlib import AsyncExitStack

from yarl import URL

from sayso.core.errors import OutcomeUnknown, RemoteError, SourceError, ToolError, nearest
from sayso.core.json import Json, JsonObject, dumps
from sayso.core.operation import Invocation
from sayso.core.values import Result
from sayso.net.trace_context import trace_context
from sayso.sources import http_client
from sayso.sources.blocks import result_of
from sayso.sources.connection import Connection, Listing, NotDelivered, RemoteTool

CONNECTOR_ROUTES = ("v1beta/connectors", "v1alpha/admin/connectors", "v1alpha/connectors")
IMAGE_STARTS = {"iVBORw": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}  # base64


async def connector_url(url: str, headers: dict[str, str], group: str) -> str | None:
    """Returns the address of the connector with this name, or None if it names a tool group. Raises SourceError."""
    async with http_client.HttpClient(url, headers) as client:
        known = [str(entry.get("identifier")) for entry in await _entries(client, client.url / "v1/toolgroups")]
        if group in known:
            return None
        for route in CONNECTOR_ROUTES:
            for entry in await _entries(client, client.url / route):
                if entry.get("connector_id") in (group, group.removeprefix("mcp::")):
                    return str(entry.get("url"))
                known.append(str(entry.get("connector_id")))
    raise SourceError(f"it has no tool group or connector {group!r}.{nearest(group, known)}")


class ToolGroupConnection(Connection):
    """A tool group on a server up to 0.6.1."""

    def __init__(self, url: str, headers: dict[str, str], group: str) -> None:
        super().__init__()
        self._url, self._headers, self._group = url, headers, group

    async def open(self, stack: AsyncExitStack) -> None:
        """Opens the HTTP client."""
        self._http = await stack.enter_async_context(http_client.HttpClient(self._url, self._headers))

    def can_be_shared(self) -> bool:
        """Its routes have no sessions, so only a cookie could carry state."""
        return self._http.disable_cookies()

    async def listing(self) -> Listing:
        """The group's tools."""
        tools = await _entries(self._http, (self._http.url / "v1/tools").update_query(toolgroup_id=self._group))
        if not tools:  # how Llama Stack reports a group whose own server is down
            raise SourceError(f"it lists no tools in {self._group!r}; check the server behind that group")
        return Listing([_definition(tool) for tool in tools if isinstance(tool.get("name"), str)])

    async def call(self, tool: RemoteTool, invocation: Invocation) -> Result:
        """Invokes the tool."""
        await self._confirm(tool)
        url = self._http.url / "v1/tool-runtime/invoke"
        request = dumps({"tool_name": tool.name, "kwargs": dict(invocation.arguments)}).encode()
        headers = {"Content-Type": "application/json", **trace_context()}
        async with self._http.request("POST", url, request, headers) as response:
            body = await http_client.read(response)
        if response.status == 200 and isinstance(reply := http_client.parse_json(body), dict):
            return _result(reply)
        # Even a 400 can come after the tool has run, when Llama Stack cannot pass on its result.
        raise (RemoteError if response.status == 400 else http_client.error_for(response.status))(
            http_client.describe_response(response, body)
        )

    async def _confirm(self, tool: RemoteTool) -> None:
        """Checks that the name still means this tool. An invocation names no group, and a restart forgets all names."""
        try:
            async with self._http.request("GET", self._http.url / "v1/tools" / tool.name) as response:
                found = http_client.parse_json(await http_client.read(response))
        except (OutcomeUnknown, RemoteError) as error:
            raise NotDelivered(str(error)) from None
        if response.status != 200 or not isinstance(found, dict):
            raise NotDelivered(f"Llama Stack does not know it (status {response.status})")
        if (group := found.get("toolgroup_id")) != self._group:
            raise ToolError(f"Llama Stack would run the tool of that name in {group!r}; rename one of the two")
        if _definition(found) != tool:
            raise NotDelivered("its server has changed it since it was listed")


async def _entries(client: http_client.HttpClient, url: URL) -> list[JsonObject]:
    """Returns the objects that a route lists, or an empty list if the server lacks the route."""
    async with client.request("GET", url) as response:
        body = await http_client.read(response)
    match response.status, http_client.parse_json(body):
        case 200, {"data": list(entries)}:
            return [entry for entry in entries if isinstance(entry, dict)]
        case 404, _:
            return []
    raise SourceError(http_client.describe_response(response, body))


def _definition(tool: JsonObject) -> RemoteTool:
    hints = {"outputSchema": tool["output_schema"]} if tool.get("output_schema") else {}
    return RemoteTool(tool.get("name", ""), str(tool.get("description") or ""), tool.get("input_schema") or {}, hints)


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
