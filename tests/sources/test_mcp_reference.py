"""McpSource against the protocol's own reference servers and conformance suite."""

import asyncio
import json
import os
import shlex
import subprocess
import sys

import psutil
import pytest

from sayso.core.errors import Question
from sayso.sources import McpSource
from tests import node
from tests.sources.servers import shop
from tests.sources.servers.direct import alive, answer_to, call, report_of, tools, until
from tests.sources.servers.loopback import unused_port

pytestmark = pytest.mark.slow

HANDSHAKE, MODERN = "2025-11-25", "2026-07-28"
# The suite's other client scenarios are about OAuth and the skills extension.
SCENARIOS = [
    ("initialize", HANDSHAKE),
    ("tools_call", HANDSHAKE),
    ("elicitation-sep1034-client-defaults", HANDSHAKE),
    ("sse-retry", HANDSHAKE),
    ("json-schema-2020-12-preservation", HANDSHAKE),
    ("tools_call", MODERN),
    ("request-metadata", MODERN),
    ("sep-2322-client-request-state", MODERN),
    ("http-standard-headers", MODERN),
    ("http-custom-headers", MODERN),
    ("http-invalid-tool-headers", MODERN),
    ("json-schema-ref-no-deref", MODERN),
    ("json-schema-2020-12-preservation", MODERN),
]
# These servers would listen on every interface.
LOOPBACK_ONLY = """
const { prototype } = require("node:net").Server, listen = prototype.listen;
prototype.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", ...rest.filter((one) => typeof one === "function"));
};
// Naming a host makes `listen` wait for a look-up, and the suite reads the port at once.
const dns = require("node:dns"), lookup = dns.lookup;
dns.lookup = (host, ...rest) => host !== "127.0.0.1" ? lookup(host, ...rest)
  : rest[0].all ? rest.at(-1)(null, [{ address: host, family: 4 }]) : rest.at(-1)(null, host, 4);
"""


def npx(program, *args):
    return {"command": "npx", "args": ["--offline", "--no", "--", program, *args], "cwd": str(node.reference_servers())}


async def test_filesystem(tmp_path, closing):
    source = closing(McpSource("files", **npx("mcp-server-filesystem", str(tmp_path))))
    listed = await tools(source)
    assert len(listed) == 14 and not any(operation.untrusted for operation in listed.values())
    assert listed["write_file"].hints["destructiveHint"] and listed["read_text_file"].hints["readOnlyHint"]
    note = str(tmp_path / "note.txt")
    assert not (await call(source, "write_file", {"path": note, "content": "Grüße\n"})).failed
    assert (await call(source, "read_text_file", {"path": note})).content == "Grüße\n"
    (tmp_path / "dot.png").write_bytes(b"png")
    picture = await call(source, "read_media_file", {"path": str(tmp_path / "dot.png")})
    assert (picture.content, picture.images[0].data) == ("", "cG5n")
    outside = await report_of(call(source, "read_text_file", {"path": str(tmp_path.parent / "other.txt")}))
    assert "Access denied" in str(outside)


async def test_everything(closing):
    source = closing(McpSource("all", **npx("mcp-server-everything", "stdio")))
    assert [name for name, tool in (await tools(source)).items() if tool.unusable] == ["simulate-research-query"]
    assert (await call(source, "get-sum", {"a": 2, "b": 3})).content == "The sum of 2 and 3 is 5."
    assert "temperature" in (await call(source, "get-structured-content", {"location": "Chicago"})).content
    assert (await call(source, "get-tiny-image")).images[0].media_type == "image/png"
    assert len((await call(source, "get-resource-links", {"count": 2})).sources) == 2
    assert "plaintext resource" in (await call(source, "get-resource-reference")).content
    assert "priority" in str((await call(source, "get-annotated-message", {"messageType": "error"})).audit)
    with pytest.raises(Question) as caught:
        await call(source, "trigger-elicitation-request")
    assert (
        "Ada"
        in (await call(source, "trigger-elicitation-request", {}, answer_to(caught.value, {"name": "Ada"}))).content
    )


async def test_everything_over_http_and_across_a_restart(tmp_path, closing):
    (tmp_path / "loopback.cjs").write_text(LOOPBACK_ONLY)
    program, port = node.reference_servers() / "node_modules/.bin/mcp-server-everything", unused_port()
    source = closing(McpSource("all", url=f"http://127.0.0.1:{port}/mcp"))
    command = ["node", "--require", "./loopback.cjs", program, "streamableHttp"]
    for _ in range(2):
        with subprocess.Popen(command, env={"PATH": os.environ["PATH"], "PORT": str(port)}, stderr=-1) as server:
            try:
                assert any(b"listening" in line for line in server.stderr)
                with pytest.raises(Question) as caught:
                    await call(source, "trigger-elicitation-request")
                answer = answer_to(caught.value, {"name": "Ada"})
                assert "Ada" in (await call(source, "trigger-elicitation-request", {}, answer)).content
            finally:
                server.kill()


async def test_no_process_behind_npx_outlives_a_killed_sayso():
    program = f"""if True:
        import asyncio
        from sayso.sources import McpSource
        from tests.sources.servers.direct import call
        source = McpSource("all", **{npx("mcp-server-everything", "stdio")!r})
        asyncio.run(call(source, "toggle-simulated-logging"))  # its timer keeps the server up when stdin closes
        input("ready\\n")
    """
    with subprocess.Popen([sys.executable, "-c", program], cwd=shop.ROOT, stdin=-1, stdout=-1) as sayso:
        assert await asyncio.to_thread(sayso.stdout.readline) == b"ready\n"
        pids = [process.pid for process in psutil.Process(sayso.pid).children(recursive=True)]
        sayso.kill()
    assert len(pids) >= 3
    await until(lambda: not alive(pids))


@pytest.mark.parametrize(("scenario", "revision"), SCENARIOS)
def test_conformance(tmp_path, scenario, revision):
    (tmp_path / "loopback.cjs").write_text(LOOPBACK_ONLY)
    client = shlex.join([sys.executable, "-m", "tests.sources.servers.conformance_client"])
    done = subprocess.run(
        [
            *node.conformance(),
            "client",
            "--command",
            client,
            "--scenario",
            scenario,
            "--spec-version",
            revision,
            "-o",
            ".",
        ],
        env={**os.environ, "PYTHONPATH": str(shop.ROOT), "NODE_OPTIONS": "--require ./loopback.cjs"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    statuses = {check["status"] for check in json.loads(next(tmp_path.rglob("checks.json")).read_text())}
    assert "SUCCESS" in statuses and "FAILURE" not in statuses
