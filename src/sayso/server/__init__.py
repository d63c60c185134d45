"""The admin UI, the HTTP API, the MCP gateway and the A2A endpoint. `sayso.server.app.create_app` joins them."""
