"""What the conformance suite runs: McpSource calls every tool at the address in the last argument."""

import asyncio
import json
import os
import sys

from sayso.core.errors import Question
from sayso.core.operation import Invocation
from sayso.core.values import Context
from sayso.sources import McpSource
from tests.sources.servers.direct import answer_to, tools

SAMPLES = {"number": 2, "integer": 2, "string": "text", "boolean": True}


def filled(schema):
    return {name: SAMPLES.get(schema["properties"][name].get("type")) for name in schema.get("required", ())}


async def call(operation, arguments, answer=None):
    """Skips `parse`: one scenario sends a null that its own schema forbids."""
    try:
        await operation.run(Invocation(arguments, Context(answer=answer)))
    except Question as question:
        await call(operation, arguments, answer_to(question, filled(question.schema)))


async def main():
    source = McpSource("suite", url=sys.argv[-1])
    listed = await tools(source)
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls", ())
    calls = {one["name"]: one["arguments"] for one in given}
    if "json_schema_echo" in listed:
        calls = {"json_schema_echo": {"schema": listed["json_schema_2020_12_tool"].schema}}
    for name, arguments in (calls or {name: filled(one.schema) for name, one in listed.items()}).items():
        if os.environ.get("MCP_CONFORMANCE_SCENARIO") != "json-schema-ref-no-deref":  # its server only lists
            await call(listed[name], arguments)
    await source.aclose()


if __name__ == "__main__":
    asyncio.run(main())
