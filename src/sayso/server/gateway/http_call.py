"""Reading a `tools/call` request from HTTP.

The gateway answers this method without the SDK's server, which builds a connection, a session and several models for
each request and would take a fifth to a third of the CPU. The checks are still the SDK's own functions. A request that
fails one is left to the SDK's server, which cannot call tools over HTTP, and which words the refusal.
"""

from dataclasses import dataclass

from mcp import types
from mcp.server.streamable_http import check_accept_headers
from mcp.shared import inbound
from mcp.types import methods
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic_core import from_json
from starlette.requests import Request

from sayso.core.json import JsonObject
from sayso.core.messages import ToolSpec


@dataclass(frozen=True)
class HttpCall:
    """A well-formed `tools/call` request."""

    id: types.RequestId
    version: str
    params: types.CallToolRequestParams
    capabilities: JsonObject
    """The client's. Empty for the versions with a handshake, where only a session would know them."""
    progress_token: types.ProgressToken | None
    """None unless the client asks for progress and can read an event stream."""


def read_call(request: Request, body: bytes) -> HttpCall | None:
    """Return the `tools/call` in a request. None for any other method, and for a request that is not well formed."""
    headers = request.headers
    accepts_json, accepts_stream = check_accept_headers(request)
    is_json = headers.get("content-type", "").lower().startswith("application/json")
    if request.method != "POST" or not (is_json and accepts_json):
        return None
    version = headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER, types.DEFAULT_NEGOTIATED_VERSION)
    try:
        decoded = from_json(body)
        message = types.JSONRPCRequest.model_validate(decoded)
        if message.method != "tools/call":
            return None
        methods.validate_client_request(message.method, version, message.params)
        params = types.CallToolRequestParams.model_validate(message.params, by_name=False)
    except (ValueError, KeyError):  # a KeyError means an unknown version
        return None
    capabilities: JsonObject = {}
    if version not in HANDSHAKE_PROTOCOL_VERSIONS:
        route = inbound.classify_inbound_request(decoded, headers=headers)
        if isinstance(route, inbound.InboundLadderRejection) or inbound.find_duplicated_routing_header(headers.items()):
            return None
        capabilities = route.client_capabilities
    progress_token = (params.meta or {}).get("progress_token") if accepts_stream else None
    return HttpCall(message.id, version, params, capabilities, progress_token)


def header_mismatch(request: Request, call: HttpCall, tool: ToolSpec) -> inbound.InboundLadderRejection | None:
    """Return the refusal for a call whose `Mcp-Param-*` headers differ from its arguments, or None if they agree."""
    if __name__ not in tool.wire:  # few tools have such headers, and finding that out walks the whole schema
        tool.wire[__name__] = bool(inbound.x_mcp_header_map(tool.schema))
    if not tool.wire[__name__] or call.version in HANDSHAKE_PROTOCOL_VERSIONS:
        return None
    return inbound.validate_mcp_param_headers(tool.schema, call.params.arguments or {}, request.headers)
