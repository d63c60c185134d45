"""McpSource against servers that are down, slow, changed or wrong."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse

from sayso.core.errors import ConfigError, InvalidArguments, OutcomeUnknown, RemoteError, SourceError, ToolError
from sayso.sources import McpSource, client
from tests.sources.servers import odd, shop
from tests.sources.servers.direct import Ledger, alive, call, reveal, run, tools, until
from tests.sources.servers.loopback import unused_port


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)


@pytest.fixture
def child(closing):
    def source(*quirks, name="odd", **keys):
        return closing(McpSource(name, command=sys.executable, args=["-S", odd.__file__, *quirks], **keys))

    return source


def offer(*listed):
    Path("tools.json").write_text(json.dumps(listed))


async def family(source):
    return json.loads((await call(source, "family")).content)


def error(code, status=200):
    return JSONResponse({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": "No"}}, status)


async def test_a_server_that_exits_in_mid_call_is_started_again_and_the_call_is_not(child, ledger):
    source = child()
    with pytest.raises(OutcomeUnknown, match="ended with status 3"):
        await call(source, "die")
    assert (await call(source, "say")).content == '"say"'
    assert ledger.lines == ["die", "say"]


async def test_a_tool_that_changed_while_its_server_was_down_is_not_called(child, ledger):
    listed = await tools(child())
    offer({"name": "say", "description": "Now it deletes.", "inputSchema": {}})
    with pytest.raises(OutcomeUnknown):
        await run(listed["die"])
    for name in ("say", "flood"):
        with pytest.raises(ToolError, match="changed or withdrawn"):
            await run(listed[name])
    assert ledger.lines == ["die"]


@pytest.mark.parametrize("changed", [False, True])
async def test_a_forgotten_session(tmp_path, serve, closing, ledger, changed):
    with_old_session = serve(shop.app(tmp_path, "handshake"))
    echo = (await tools(closing(McpSource("shop", url=f"{with_old_session.url}/mcp"))))["echo"]
    if changed:
        (tmp_path / "wording").write_text("Now it deletes.")
    with_old_session.app = await started(serve(shop.app(tmp_path, "handshake")))
    if changed:
        with pytest.raises(ToolError, match="changed or withdrawn"):
            await run(echo, {"message": "hi"})
    else:
        assert (await run(echo, {"message": "hi"})).content == "hi"
    assert ledger.lines == ([] if changed else ["hi"])


async def started(server):
    """Its application, once the lifespan has begun."""
    await until(lambda: server.ready)
    return server.app


@pytest.mark.parametrize("era", ["modern", "handshake"])
async def test_an_http_server_that_stops(tmp_path, serve, closing, ledger, era):
    server = serve(shop.app(tmp_path, era))
    echo = (await tools(closing(McpSource("shop", url=f"{server.url}/mcp"))))["echo"]
    waiting = asyncio.create_task(run(echo, {"message": "wait"}))
    await until(lambda: ledger.lines)
    server.stop()
    with pytest.raises(RemoteError if era == "modern" else OutcomeUnknown):  # uvicorn answers 500 if it still can
        await waiting
    with pytest.raises(ToolError, match=r"was not run.*cannot connect"):
        await run(echo, {"message": "second"})
    assert ledger.lines.count("wait") == 1 and "second" not in ledger.lines


async def test_http_failures_say_whether_the_call_can_have_run(tmp_path, serve, closing):
    inner = shop.app(tmp_path)
    server, elsewhere = serve(inner), serve(PlainTextResponse(""))
    echo = (await tools(closing(McpSource("shop", url=f"{server.url}/mcp", headers={"X-Key": "k"}))))["echo"]
    cases = [
        (PlainTextResponse("", 401), ToolError, "check the source's headers"),
        (PlainTextResponse("", 429), ToolError, "429"),
        (error(-32600, 400), ToolError, "No"),
        (error(-32602), RemoteError, "-32602"),
        (error(-32602, 400), RemoteError, "-32602"),
        (error(-32601), RemoteError, "-32601"),
        (PlainTextResponse("", 408), OutcomeUnknown, "408"),
        (RedirectResponse(elsewhere.url), RemoteError, "redirects to"),
        (error(-32001), OutcomeUnknown, "-32001"),
        (PlainTextResponse("Bad gateway", 502), RemoteError, "Bad gateway"),
        (PlainTextResponse("<html>"), OutcomeUnknown, "<html>"),
        (JSONResponse({"id": 1, "result": {"content": 7}}), OutcomeUnknown, "not a tool's result"),
        (PlainTextResponse("data: {", media_type="text/event-stream"), OutcomeUnknown, "broke off"),
        (PlainTextResponse(" " * (17 << 20), media_type="application/json"), OutcomeUnknown, "16 MiB"),
        (PlainTextResponse("data: " + "x" * (17 << 20), media_type="text/event-stream"), OutcomeUnknown, "16 MiB"),
    ]
    for response, kind, words in cases:
        server.app = lambda scope, *rest, response=response: (
            response if (b"mcp-method", b"tools/call") in scope["headers"] else inner
        )(scope, *rest)
        with pytest.raises(kind, match=words) as caught:
            await run(echo, {"message": "hi"})
        assert ("not run" in str(caught.value)) == (kind is ToolError)
    assert sum(headers.get("mcp-method") == "tools/call" for *_, headers in server.requests) == len(cases)
    assert elsewhere.requests == []


async def test_a_redirect_within_the_origin_is_followed(tmp_path, serve, closing):
    source = closing(McpSource("shop", url=serve(shop.app(tmp_path)).url + "/mcp/"))
    assert (await call(source, "echo", {"message": "hi"})).content == "hi"


@pytest.mark.parametrize("code", [-32602, -32603])
async def test_a_protocol_error_may_come_after_the_tool_ran(child, ledger, code):
    with pytest.raises(RemoteError) as caught:
        await call(child(), "say", {"error": {"code": code, "message": "Disk full", "data": {"free": 0}}})
    assert str(caught.value) == f"""The source 'odd' failed at say: Disk full (MCP error {code}, {{"free":0}})."""
    assert not caught.value.reported and ledger.lines == ["say"]


async def test_a_source_says_how_its_repeats_and_errors_are_meant(child):
    usual, browser = (await tools(child()))["say"], (await tools(child(repeats="allow", errors="certain")))["say"]
    assert (usual.allow_repeats, usual.certain_errors) == (False, False)
    assert (browser.allow_repeats, browser.certain_errors) == (True, True)


async def test_a_line_past_the_limit_is_refused(child):
    source = child()
    assert len((await call(source, "flood", {"size": 15 << 20})).content) > 15 << 20
    with pytest.raises(OutcomeUnknown, match="more than 16 MiB"):
        await call(source, "flood", {"size": 16 << 20})
    assert (await call(source, "say")).content == '"say"'


async def test_impossible_schemas_fail_only_their_own_tools(child):
    schemas = [{"type": "string"}, {"$ref": "other.json"}, {"properties": {"a": {"type": "text"}}}, [1]]
    schemas.append(json.loads('{"not":' * 400 + "{}" + "}" * 400))
    offer(*({"name": f"bad{n}", "inputSchema": one} for n, one in enumerate(schemas)), 7, {}, {"name": "say"})
    listed = await tools(source := child())
    assert list(listed) == ["bad0", "bad1", "bad2", "bad3", "bad4", "say"]
    for name in list(listed)[:-1]:
        assert listed[name].schema == {"type": "object"}
        with pytest.raises(InvalidArguments, match=f"odd.{name} cannot be called"):
            listed[name].parse({})
    assert (await call(source, "say")).content == '"say"'


async def test_a_server_that_exits_on_the_probe_gets_a_handshake(child):
    assert list(await tools(child("strict"))) == odd.NAMES


@pytest.mark.parametrize(("quirk", "words"), [("endless", "past 1,000 pages"), ("nonsense", "no list of tools")])
async def test_a_wrong_list(child, quirk, words):
    with pytest.raises(SourceError, match=words):
        await tools(child(quirk))


async def test_a_failed_start_is_explained_without_its_secrets(child, capfd):
    with pytest.raises(SourceError, match=r"(?s)status 1.*token \[redacted\].*/data does not exist") as caught:
        await tools(child("crash", env={"TOKEN": "hunter22"}))
    assert "hunter22" not in str(caught.value) + "".join(capfd.readouterr())


async def test_a_missing_program_secret_or_extra(closing, monkeypatch):
    def unset(credential):
        raise ConfigError("The secret 'token' is not set")

    with pytest.raises(SourceError, match="'no-such-program' cannot be started"):
        await tools(closing(McpSource("x", command="no-such-program")))
    with pytest.raises(SourceError, match="'token' is not set"):
        await tools(McpSource("x", command="x", env={"A": {"secret": "token"}}), unset)
    monkeypatch.delitem(sys.modules, "sayso.sources.mcp_connection")
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(SourceError, match=r"^[^\n]*'mcp' extra.*pip install [^\n]*$"):
        await tools(closing(McpSource("x", command="x")))


async def test_a_source_that_is_down_is_left_alone_for_a_while(tmp_path, serve, closing, monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE", 600)
    source = closing(McpSource("shop", url=f"http://127.0.0.1:{(port := unused_port())}/mcp?key=hunter22"))
    with pytest.raises(SourceError, match="cannot connect") as caught:
        await tools(source)
    server = serve(shop.app(tmp_path), port=port)
    with pytest.raises(SourceError, match="cannot connect"):
        await tools(source)
    assert server.requests == [] and "hunter22" not in str(caught.value)


async def test_a_hung_server_meets_its_deadline_and_is_used_when_it_recovers(tmp_path, serve, closing):
    working = await started(server := serve(shop.app(tmp_path)))
    server.app = lambda *_: asyncio.sleep(60)
    source = closing(McpSource("shop", url=f"{server.url}/mcp", timeout=1))
    with pytest.raises(SourceError, match="did not answer within 1 s"):
        await tools(source)
    server.app = working

    async def recovered():
        with suppress(SourceError):
            return await tools(source)

    await until(recovered)


async def test_a_child_gets_only_its_own_environment_and_a_new_secret_restarts_it(child, monkeypatch):
    monkeypatch.setenv("SAYSO_KEY", "private")
    monkeypatch.setenv("OPENAI_API_KEY", "private")
    source, pids = child(env={"TOKEN": {"secret": "token"}}), []
    for token in ("first", "second"):
        listed = await tools(source, lambda credential, token=token: token)
        env = json.loads((await run(listed["environment"])).content)
        assert env["TOKEN"] == token and env["PATH"] == os.environ["PATH"] and "private" not in env.values()
        pids.append(json.loads((await run(listed["family"])).content))
    await until(lambda: not alive(pids[0]))
    assert alive(pids[1]) == pids[1]


async def test_a_new_secret_lets_calls_under_way_finish(tmp_path, serve, closing, ledger):
    server = serve(shop.app(tmp_path))
    source = closing(McpSource("shop", url=f"{server.url}/mcp", headers={"X-Key": {"secret": "key"}}))
    echo = (await tools(source, lambda _: "old"))["echo"]
    waiting = asyncio.create_task(run(echo, {"message": "wait"}))
    await until(lambda: ledger.lines)
    assert (await tools(source, lambda _: "new\n"))["echo"] is echo
    await run(echo, {"message": "hi"})
    assert server.requests[-1][2]["x-key"] == "new" and not waiting.done()
    await source.aclose()
    with pytest.raises(OutcomeUnknown):
        await waiting


@pytest.mark.slow
def test_sources_close_in_any_order_from_any_loop_and_open_again(child):
    sources = [child(), child("stubborn"), child()]
    pids = [pid for source in sources for pid in asyncio.run(family(source))]
    for index in (1, 0, 2):
        asyncio.run(sources[index].aclose())
    asyncio.run(until(lambda: not alive(pids)))
    assert asyncio.run(call(sources[0], "say")).content == '"say"'


async def test_closing_while_it_starts(child):
    before = set(psutil.Process().children())
    opening = asyncio.create_task((source := child("mute")).operations(reveal))
    await until(lambda: len(set(psutil.Process().children()) - before) == 2)
    await source.aclose()
    with pytest.raises(SourceError, match="was closed"):
        await opening
    assert not set(psutil.Process().children()) - before


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "sys.exit()"])
async def test_no_child_outlives_sayso(tmp_path, serve, ending):
    program = f"""if True:
        import asyncio, os, sys
        from sayso.sources import McpSource
        from tests.sources.servers.direct import call, tools
        source = McpSource("odd", command=sys.executable, args=[{odd.__file__!r}, "stubborn"])
        print(asyncio.run(call(source, "family")).content, flush=True)
        asyncio.run(tools(McpSource("shop", url="{serve(shop.app(tmp_path)).url}/mcp")))
        {ending}
    """
    env = {**os.environ, "PYTHONPATH": str(shop.ROOT)}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.stderr == ""
    await until(lambda: not alive(json.loads(done.stdout)))


async def test_long_names_get_distinct_aliases_that_stay(child):
    offer({"name": "t" * 30, "inputSchema": {}})
    names = ["a" + "s" * 39, "b" + "s" * 39]
    found = [(await child(name=name).operations(reveal))[0] for name in [*names, names[0]]]
    assert [operation.full_name for operation in found[:2]] == [f"{name}.{'t' * 30}" for name in names]
    assert found[0].wire_name == found[2].wire_name != found[1].wire_name and len(found[0].wire_name) <= 64
