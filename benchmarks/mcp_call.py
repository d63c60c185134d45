"""The CPU that one MCP call takes: the SDK's bare client beside a call through Sayso's whole pipeline.

    python benchmarks/mcp_call.py [--calls 300] [--rounds 5]

The server is another process, on stdio or on loopback, and its CPU is not counted. Sayso's figure includes policy,
validation and a worklog on disk. Subjects take turns, and each figure is the median of the rounds.
"""

import argparse
import asyncio
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import mcp
from mcp.server import MCPServer

from sayso import Rule, Runtime
from sayso.sources import McpSource

SERVER = [sys.executable, __file__, "--serve"]


def serve(transport):
    server = MCPServer("bench", log_level="CRITICAL")

    @server.tool()
    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    if transport == "stdio":
        server.run()
    else:
        server.run("streamable-http", host="127.0.0.1", port=int(transport))


@contextmanager
def http_server():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*SERVER, str(port)]) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


async def cpu_ms(add, calls, at_once):
    async def caller():
        for number in range(calls // at_once):
            if (total := await add(number)) != number + 1:
                raise RuntimeError(f"{number} + 1 came back as {total!r}")

    start = time.process_time()
    await asyncio.gather(*(caller() for _ in range(at_once)))
    return (time.process_time() - start) * 1000 / (calls // at_once * at_once)


async def row(label, target, source, at_once, options):
    rules = [Rule(source="bench", operation="add", severity="read-only")]
    with tempfile.TemporaryDirectory() as folder:
        runtime = Runtime(store=Path(folder) / "bench.db", tools=[source], rules=rules)
        async with runtime, mcp.Client(target) as client:

            async def bare(number):
                return (await client.call_tool("add", {"a": number, "b": 1})).structured_content["result"]

            async def governed(number):
                return (await runtime.acall("bench.add", {"a": number, "b": 1})).content

            rounds = [
                [await cpu_ms(subject, options.calls, at_once) for subject in (bare, governed)]
                for _ in range(options.rounds + 1)
            ]
    sdk, sayso = map(statistics.median, zip(*rounds[1:], strict=True))  # the first round warms up
    print(f"| {label} | {at_once} | {sdk:.2f} | {sayso:.2f} | {sayso - sdk:+.2f} |", flush=True)


async def main(options):
    print("| Transport | Calls at once | SDK client, ms CPU | `Runtime.acall`, ms CPU | Added |\n|---|---|---|---|---|")
    child = {"command": SERVER[0], "args": [*SERVER[1:], "stdio"]}
    await row("stdio", mcp.StdioServerParameters(**child), McpSource("bench", **child), 1, options)
    with http_server() as url:
        for at_once in (1, 16):
            await row("HTTP", url, McpSource("bench", url=url), at_once, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    serve(options.serve) if options.serve else asyncio.run(main(options))
