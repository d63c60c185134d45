"""The CPU that the MCP gateway takes for a call, beside FastMCP's proxy in front of the same trivial HTTP server.

    python benchmarks/gateway.py [--calls 480] [--rounds 4] [--connections 16]

Sayso is `sayso serve` as it comes: it checks a token, applies a rule with a condition, and puts every call on disk
before it runs. FastMCP's proxy governs nothing and shares one upstream session, unlike its slow default; it runs in
.bench/venvs/fastmcp, made on first use. The figure is the CPU of the proxy's process, all threads, for each call whose
sum came back right. Subjects take turns, and each figure is the median of the rounds after one that warms up.
"""

import argparse
import asyncio
import itertools
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

HERE = Path(__file__).absolute()
BENCH = HERE.parent.parent / ".bench"
FASTMCP = BENCH / "venvs" / "fastmcp" / "bin" / "python"
QUIET = {
    "FASTMCP_LOG_LEVEL": "ERROR",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_TELEMETRY_MODE": "off",
    "DO_NOT_TRACK": "1",
}
MODERN, HANDSHAKE = "2026-07-28", "2025-11-25"
PROJECT = """
[sources.up]
kind = "mcp"
url = "{url}"

[agents.bench]
role = "editor"
tools = ["up.*"]

[[rules]]
source = "up"
operation = "add"
severity = "read-only"
deny_when = "args.a < 0"

[[rules]]
source = "up"
operation = "save"
severity = "mutating-recoverable"
after_untrusted = "allow"
deny_when = "args.a < 0"
"""


def upstream(port):
    from mcp.server import MCPServer

    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    server = MCPServer("bench", log_level="CRITICAL")
    server.tool()(add)
    server.tool(name="save")(add)
    server.run("streamable-http", host="127.0.0.1", port=int(port), json_response=True, stateless_http=True)


async def proxy(port, url):
    from fastmcp import Client
    from fastmcp.server import create_proxy

    async with Client(url) as shared:
        await create_proxy(shared).run_http_async(
            host="127.0.0.1",
            port=int(port),
            json_response=True,
            stateless_http=True,
            show_banner=False,
            log_level="critical",
            uvicorn_config={"access_log": False},
        )


def install_fastmcp():
    uv, pins = Path(sys.executable).with_name("uv"), HERE.parent / "requirements" / "fastmcp.txt"
    subprocess.run([uv, "venv", "-q", "--allow-existing", "-p", sys.executable, FASTMCP.parent.parent], check=True)
    subprocess.run([uv, "pip", "sync", "-q", "--compile-bytecode", "-p", FASTMCP, pins], check=True)


@contextmanager
def listening(command, **options):
    """The process and its port, which stands for PORT in the command."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(port if word == "PORT" else word) for word in command]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if process.poll() is not None or probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield process, port
        finally:
            process.terminate()


class Subject:
    """A server under load."""

    def __init__(self, label, process, url, tool, version=MODERN, token=""):
        import psutil

        self.label, self.process, self.url, self.tool, self.version = (
            label,
            psutil.Process(process.pid),
            url,
            tool,
            version,
        )
        self.headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": version}
        self.headers |= {"Mcp-Method": "tools/call", "Mcp-Name": tool} if version == MODERN else {}
        self.headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self.numbers, self.rounds = itertools.count(), []

    async def call(self, session):
        number = next(self.numbers)
        params = {"name": self.tool, "arguments": {"a": number, "b": 1}}
        if self.version == MODERN:
            prefix = "io.modelcontextprotocol"
            params["_meta"] = {f"{prefix}/protocolVersion": MODERN, f"{prefix}/clientCapabilities": {}}
        request = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
        async with session.post(self.url, json=request, headers=self.headers) as response:
            text = await response.text()
        if json.loads(text).get("result", {}).get("structuredContent") != {"result": number + 1}:
            raise RuntimeError(f"{self.label} answered {number} + 1 with {text}")

    async def measure(self, calls, connections):
        import aiohttp

        async def connection():
            async with aiohttp.ClientSession() as session:
                for _ in range(calls // connections):
                    await self.call(session)

        cpu, began, made = sum(self.process.cpu_times()[:2]), time.perf_counter(), calls // connections * connections
        await asyncio.gather(*(connection() for _ in range(connections)))
        cpu_ms = (sum(self.process.cpu_times()[:2]) - cpu) * 1000
        self.rounds.append((cpu_ms / made, made / (time.perf_counter() - began)))

    def medians(self):
        return [statistics.median(column) for column in zip(*self.rounds[1:], strict=True)]


def subjects(stack, folder):
    """Each of Sayso's rows follows the row of FastMCP that it is compared with."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SAYSO_", "OTEL_"))}
    options = {"cwd": folder, "env": env | QUIET | {"XDG_CONFIG_HOME": str(folder / "config")}}
    _, port = stack.enter_context(listening([sys.executable, HERE, "--upstream", "PORT"], **options))
    url, sayso = f"http://127.0.0.1:{port}/mcp", [sys.executable, "-m", "sayso"]
    (folder / "sayso.toml").write_text(PROJECT.format(url=url))
    token = json.loads(
        subprocess.check_output([*sayso, "tokens", "create", "b", "--agent", "bench", "--json"], **options)
    )
    peer, peer_port = stack.enter_context(listening([FASTMCP, HERE, "--proxy", "PORT", url], **options))
    ours, our_port = stack.enter_context(listening([*sayso, "serve", "--port", "PORT"], **options))
    theirs, gateway = f"http://127.0.0.1:{peer_port}/mcp", f"http://127.0.0.1:{our_port}/mcp/bench"
    return [
        Subject("FastMCP proxy", peer, theirs, "add"),
        Subject("Sayso, a read", ours, gateway, "up__add", MODERN, token["token"]),
        Subject("Sayso, a write", ours, gateway, "up__save", MODERN, token["token"]),
        Subject("FastMCP proxy", peer, theirs, "add", HANDSHAKE),
        Subject("Sayso, a read", ours, gateway, "up__add", HANDSHAKE, token["token"]),
    ]


def main(options):
    if not FASTMCP.exists():
        install_fastmcp()
    with tempfile.TemporaryDirectory(dir=BENCH) as folder, ExitStack() as stack:
        everyone = subjects(stack, Path(folder))
        for _, subject in itertools.product(range(options.rounds + 1), everyone):
            asyncio.run(subject.measure(options.calls, options.connections))
    print("| Subject | Client's revision | ms CPU a call | Of FastMCP's | Calls a second |\n|---|---|---|---|---|")
    peers = {each.version: each.medians()[0] for each in everyone if each.label.startswith("FastMCP")}
    for subject in everyone:
        cpu, rate = subject.medians()
        print(f"| {subject.label} | {subject.version} | {cpu:.2f} | {cpu / peers[subject.version]:.2f} | {rate:.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=480)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--connections", type=int, default=16)
    parser.add_argument("--upstream", help=argparse.SUPPRESS)
    parser.add_argument("--proxy", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.upstream:
        upstream(options.upstream)
    elif options.proxy:
        asyncio.run(proxy(*options.proxy))
    else:
        main(options)
