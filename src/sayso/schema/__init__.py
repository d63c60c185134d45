"""JSON Schema: walking it, reading its older dialects, and adapting it for providers and MCP clients.

Nothing here changes the schema that it is given. A tool's own schema is what is pinned, so it stays as it came.
"""
