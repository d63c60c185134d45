"""Recognizing the plain `tools/call` over HTTP, which is nearly every request.

The SDK's server builds a connection, a session and several models for each request, and in the handshake era a task
group and streams too: a fifth to a third of the gateway's CPU. A call that is plainly in order goes past all that.
Nothing is refused here. Whatever is wrong, or merely unusual, is left to the SDK.
"""

from dataclasses import dataclass

from mcp.shared import inbound
from mcp.types import CLIENT_CAPABILITIES_META_KEY, methods
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.types import Scope

from sayso.core.json import JsonObject, loads
from sayso.core.messages import ToolSpec

_PARAMS = {"name", "arguments", "_meta"}


@dataclass(frozen=True)
class PlainCall:
    """A request for a tool, with no answer to a question and nothing else to it."""

    id: int | str
    version: str
    name: str
    arguments: JsonObject
    capabilities: JsonObject
    """Empty in the handshake era, where only a session would know them."""


def plain_call(scope: Scope, body: bytes) -> PlainCall | None:
    """The call in a POST, if the SDK would take it as it is."""
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    version, accepted = headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER, ""), headers.get("accept", "")
    if (
        len(headers) < len(scope["headers"])
        or not headers.get("content-type", "").startswith("application/json")
        or not ("application/json" in accepted and "text/event-stream" in accepted)
    ):
        return None
    try:
        match message := loads(body):
            case {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": dict(params), **rest} if (
                type(id) in (int, str) and not rest and params.keys() <= _PARAMS
            ):
                methods.validate_client_request("tools/call", version, params)
            case _:
                return None
    except (ValueError, KeyError):
        return None
    if version in HANDSHAKE_PROTOCOL_VERSIONS:
        return PlainCall(id, version, params["name"], params.get("arguments") or {}, {})
    if isinstance(inbound.classify_inbound_request(message, headers=headers), inbound.InboundLadderRejection):
        return None
    capabilities = params["_meta"][CLIENT_CAPABILITIES_META_KEY]
    return PlainCall(id, version, params["name"], params.get("arguments") or {}, capabilities)


def mirrors_arguments(spec: ToolSpec) -> bool:
    """Whether some of the tool's arguments are repeated in headers, which the SDK has to compare."""
    if __name__ not in spec.wire:
        spec.wire[__name__] = bool(inbound.x_mcp_header_map(spec.schema))
    return bool(spec.wire[__name__])
