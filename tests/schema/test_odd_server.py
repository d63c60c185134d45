"""One MCP server with awkward schemas: through the pipeline, `check`, and the gateway to the TypeScript client."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sayso import Agent, load
from sayso.core.threads import block
from sayso.project.checks import check
from sayso.runtime.changes import PinsChange
from sayso.schema.aliases import aliases_for
from tests import node
from tests.models.formats import Turn
from tests.models.provider import serving as model_provider
from tests.server.kit import add_users, ok, sign_in
from tests.server.live import serving

SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}},
        "tools/list": {"tools": json.load(open("tools.json"))},
        "tools/call": {"content": [{"type": "text", "text": "done"}]},
    }.get(request["method"])
    if "id" in request:
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""  # noqa: E501
PROJECT = f"""
[sources.odd]
kind = "mcp"
command = {json.dumps(sys.executable)}
args = ["server.py"]

[agents.desk]
tools = ["odd.*"]

[[rules]]
source = "odd"
operation = "*"
severity = "read-only"

[[rules]]
source = "odd"
operation = "old"
deny_when = "args.a > 100"
"""
CLIENT = """
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
const [command, ...args] = process.argv.slice(1);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env: process.env, cwd: process.env.PROJECT }));
try {
  const { tools } = await client.listTools();
  const { content } = await client.callTool({ name: "odd__anything", arguments: { a: [1] } });
  console.log(JSON.stringify({ tools, content }));
} finally {
  await client.close();
}
"""


def taking(schema, **more):
    return {"type": "object", "properties": {"a": schema}, **more}


SCHEMAS = {
    "anything": taking(True),
    "either": taking({"type": "string"}, anyOf=[{"required": ["a"]}, {"required": ["b"]}]),
    "mail": taking({"type": "string", "pattern": "^(?!-)"}),
    "dangling": taking({"$ref": "#/$defs/Gone"}),
    "old": taking({"type": "integer", "required": True, "minimum": 0, "exclusiveMinimum": True}),
    "nullable": taking({"type": "string", "nullable": True}),
    "odata": {"type": "object", "properties": {"$top": {"type": "integer"}}, "required": ["$top"]},
    "wrong": taking({"type": "text"}),
    "task": taking({"type": "string"}),
}
USABLE = list(SCHEMAS)[:-2]


@pytest.fixture
def project():
    tools = [{"name": name, "inputSchema": schema} for name, schema in SCHEMAS.items()]
    tools[0]["execution"], tools[-1]["execution"] = {"taskSupport": "optional"}, {"taskSupport": "required"}
    for name, text in {"tools.json": json.dumps(tools), "server.py": SERVER, "sayso.toml": PROJECT}.items():
        Path(name).write_text(text)
    with load() as project:
        yield project


def test_arguments_are_checked_against_the_true_schema(project):
    cases = [
        ("either", {"a": "x"}, "ok"),
        ("either", {}, "invalid"),
        ("mail", {"a": "x"}, "ok"),
        ("mail", {"a": "-x"}, "invalid"),
        ("dangling", {"a": [1]}, "ok"),
        ("old", {"a": 1}, "ok"),
        ("old", {"a": 0}, "invalid"),
        ("old", {}, "invalid"),
        ("old", {"a": 101}, "denied"),
        ("nullable", {"a": None}, "ok"),
        ("wrong", {}, "denied"),
        ("task", {"a": "x"}, "denied"),
    ]
    assert [(name, sent, project.runtime.call(f"odd.{name}", sent).status) for name, sent, _ in cases] == cases


async def test_an_argument_whose_name_anthropic_refuses_is_offered_and_taken_under_an_alias(project):
    async with model_provider("anthropic") as provider:
        (alias,) = aliases_for(["$top"]).values()
        sent = [{alias: 5}, {"$top": 6}, {alias: 1, "$top": 2}, {alias: "many"}]
        provider.will(
            Turn(calls=[(f"c{n}", "odd__odata", json.dumps(each)) for n, each in enumerate(sent)]), Turn("Ok")
        )
        run = await Agent(provider.model(), tools=["odd.*"], runtime=project.runtime).arun("Go")
    for tool in provider.bodies[0]["tools"]:
        assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in tool["input_schema"]["properties"])
    assert [call.status for call in run.calls] == ["ok", "ok", "invalid", "invalid"]
    assert [call.arguments for call in run.calls[:2]] == [{"$top": 5}, {"$top": 6}]


def test_check_names_the_tools_that_are_left_out(project):
    wrong, task = (problem.text for problem in block(check(project)))
    assert wrong.startswith("odd.wrong cannot be called, and is left out") and "properties/a/type" in wrong
    assert task.startswith("odd.task cannot be called, and is left out") and "MCP task" in task


def test_the_admin_pages_say_why_a_tool_is_left_out_and_ask_for_no_review(project):
    with serving(project) as site:
        add_users(site.accounts)
        dana = site.acting(user="dana")
        assert "MCP task" in ok(dana.get("/api/v1/tools/odd.task"))["unusable"]
        sign_in(browser := site.client(), "dana")
        assert "MCP task" in browser.get("/tools/odd.task").text
        listing = browser.get("/tools").text
        assert listing.count(">unusable<") == 2 and "to review" not in listing


def test_the_pins_and_versions_of_the_first_release_still_match(project):
    pins = {name: {"description": "", "schema": schema, "hints": {}} for name, schema in SCHEMAS.items()}
    for name in ("dangling", "old", "wrong"):  # it could not read these
        pins[name] |= {"schema": {"type": "object"}, "hints": {"unusableSchema": SCHEMAS[name]}}
    project.runtime.admin.change(PinsChange("odd", pins, {}))
    tools = project.runtime.admin.tools("odd").tools
    assert not project.runtime.admin.review("odd").changes
    assert not any(tools[f"odd.{name}"].held for name in USABLE)
    assert tools["odd.nullable"].operation.version == "c0c2671e1288e22f"  # an approval is bound to this

    pins["old"]["hints"] = {"unusableSchema": taking({"required": True})}
    project.runtime.admin.change(PinsChange("odd", pins, {}))
    assert project.runtime.admin.tools("odd").tools["odd.old"].held.rule == "pin"


@pytest.mark.slow
def test_the_typescript_client_takes_the_gateways_list_though_not_the_servers_own(project, monkeypatch):
    monkeypatch.setenv("PROJECT", str(project.folder))

    def client(*arguments):
        command = ["node", "--input-type=module", "--eval", CLIENT, sys.executable, *arguments]
        return subprocess.run(command, cwd=node.reference_servers(), capture_output=True, text=True, timeout=60)

    direct, through = client("server.py"), client("-m", "sayso", "mcp", "desk")
    assert direct.returncode and "inputSchema" in direct.stderr
    assert not through.returncode, through.stderr
    seen = json.loads(through.stdout)
    listed = {tool["name"].removeprefix("odd__"): tool["inputSchema"] for tool in seen["tools"]}
    assert [name for name in listed if name in SCHEMAS] == USABLE and seen["content"][0]["text"] == "done"
    assert "anyOf" not in listed["either"] and "pattern" not in listed["mail"]["properties"]["a"]
    assert listed["old"] == taking({"type": "integer", "exclusiveMinimum": 0}, required=["a"])
