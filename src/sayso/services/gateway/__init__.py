"""What the gateway does for a client, whatever the transport. `sayso.server.gateway` speaks MCP on top of it."""
