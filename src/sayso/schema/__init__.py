"""JSON Schema: walking schemas, reading older dialects, and adapting schemas for providers and MCP clients.

A tool's own schema is pinned, so it is never changed. `upgraded`, `portable` and `tool_parameters` return copies, and
the helpers that rewrite in place are given only those copies.
"""
