"""The gateway in front of another MCP server, and behind another Sayso."""

import pytest

from sayso import Rule, Runtime
from sayso.core.shield import Alarm
from sayso.sources import McpSource
from tests.server.gateway import upstream
from tests.server.gateway.kit import ERAS, connected, ledger, said, status
from tests.server.live import bearer
from tests.sources.servers.loopback import Served

KEY = "upstream-key-4f9a1c"
SOURCE = """
[sources.up]
kind = "mcp"
url = "{url}/mcp"
headers = {{ Authorization = {{ secret = "up_key", prefix = "Bearer " }} }}

[agents.proxy]
tools = ["up.*"]

[[rules]]
source = "up"
operation = "test_*"
severity = "read-only"
"""


@pytest.fixture
def server():
    with Served(upstream.app()) as server:
        yield server


@pytest.fixture
def live(serve, server):
    live = serve(SOURCE.format(url=server.url))
    live.project.runtime.admin.set_secret("up_key", KEY)
    return live


@pytest.fixture
def token(live):
    return live.token(agent="proxy")


async def test_neither_side_sees_the_others_credentials(live, server, token):
    async with connected(live, token, "proxy") as client:
        assert "up__json_schema_2020_12_tool" not in [tool.name for tool in (await client.list_tools()).tools]
        assert said(await client.call_tool("up__test_whoami")) == "Bearer [secret]"
    assert {headers["authorization"] for *_, headers in server.requests} == {f"Bearer {KEY}"}
    assert token not in str(server.requests)


@pytest.mark.parametrize("mode", ERAS)
async def test_content_comes_through_as_it_was_sent(live, token, mode):
    async with connected(live, token, "proxy", mode=mode) as client:
        for name, sent in upstream.RESULTS.items():
            got = (await client.call_tool(f"up__{name}")).model_dump(mode="json", by_alias=True, exclude_none=True)
            if name == "test_audio_content":
                assert "4 bytes of audio/wav" in got["content"].pop(0)["text"]
            assert {key: got[key] for key in sent} == sent


@pytest.mark.parametrize("action", ["block", "redact"])
async def test_what_a_shield_took_out_of_a_result_does_not_come_back(live, token, action):
    class Strict:
        name, stages = "strict", ("result",)

        def check(self, content):
            return Alarm(action, "It is private.", content.edited(lambda text: text.replace("One", "[a number]")))

    live.project.agents["proxy"].shields = [Strict()]
    async with connected(live, token, "proxy") as client:
        mixed, audio = [
            await client.call_tool(f"up__test_{name}") for name in ("multiple_content_types", "audio_content")
        ]
    assert "One" not in mixed.model_dump_json()
    if action == "block":
        assert [block.type for block in mixed.content + audio.content] == ["text", "text"]
    else:
        assert said(mixed) == "Some words.\n[a number]\ntwo\nSome words."


async def test_a_source_that_is_down_is_a_tool_error(live, server, token):
    async with connected(live, token, "proxy") as client:
        await client.list_tools()
        server.stop()
        result = await client.call_tool("up__test_simple_text")
    assert (result.is_error, status(result)) == (True, "failed")
    assert KEY not in result.model_dump_json()


async def test_one_sayso_calls_anothers_gateway(live, tmp_path):
    source = McpSource("far", url=f"{live.url}/mcp/support", headers=bearer(live.token(agent="support")))
    rules = [Rule(source="far", operation="*", severity="mutating-recoverable")]
    async with Runtime(tmp_path / "near.db", tools=[source], rules=rules) as near:

        def call(tool, **arguments):
            return near.acall(f"far.{tool}", arguments, role="editor")

        waiting = await call("pick_size")
        for answer in ("S", 2):
            await near.asubmit(waiting.id, {"answer": answer})
            run = await near.aresume(waiting.run_id)
        assert run.output == "2 of S"
        assert "Pending" in (await call("refund", order="A1", cents=5)).content
        await live.project.runtime.aapprove(live.project.runtime.calls(status="pending")[0].id, by="dana")
        assert (await call("refund", order="A1", cents=5)).content == "Refunded"
    assert ledger(live.project) == ["refund A1 5"]
