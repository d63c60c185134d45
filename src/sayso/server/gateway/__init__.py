"""An agent's governed tools as an MCP server, over HTTP (`Gateway`) and over stdio (`stdio.serve`)."""

from typing import TYPE_CHECKING

from sayso.core.errors import extra

if TYPE_CHECKING:
    from sayso.server.gateway.http import Gateway

__all__ = ["Gateway"]


def __getattr__(name: str) -> object:
    """The MCP SDK is imported only for those who serve: `marks` is used without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with extra("mcp"):
        from sayso.server.gateway.http import Gateway
    return Gateway
