"""An agent's governed tools as an MCP server, over HTTP (`http`) and over stdio (`stdio`). It needs the `mcp` extra.

`server` holds what the two transports share. What happens to a call is decided in `sayso.services.gateway`.
"""
