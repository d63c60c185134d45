"""What the official client sees of tools, results and refusals."""

import json

import mcp
import pytest
from mcp import types

from sayso import Rule, Tool
from sayso.core.errors import Conflict, Question, StoreError
from sayso.server.gateway import questions
from sayso.services.principal import Principal
from tests.server.gateway.kit import ERAS, answering, call_of, connected, ledger, said, status


@pytest.mark.parametrize("mode", ERAS)
async def test_the_list_holds_what_the_caller_may_use_with_hints_by_severity(live, token, mode):
    async with connected(live, token, mode=mode) as client:
        assert client.protocol_version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        hints = {name: (t.annotations.read_only_hint, t.annotations.destructive_hint) for name, t in tools.items()}
        assert [hints["get_order"], hints["add_note"], hints["refund"]] == [
            (True, False),
            (False, False),
            (False, True),
        ]
        assert tools["get_order"].input_schema["properties"].keys() == {"order"}
        await live.project.runtime.admin.aswitch("support", "shop.refund", False)
        assert {tool.name for tool in (await client.list_tools()).tools} == tools.keys() - {"refund"}
    async with connected(live, live.token(agent="viewer"), "viewer", mode=mode) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {name for name in hints if hints[name][0]}


@pytest.mark.parametrize("mode", ERAS)
async def test_a_result_keeps_its_structure_images_and_sources(live, token, mode):
    async with connected(live, token, mode=mode) as client:
        result = await client.call_tool("get_order", {"order": "A1"})
    text, image, link, remark = result.content
    assert not result.is_error
    assert json.loads(text.text) == result.structured_content == {"order": "A1", "cents": 4000, "user": "u1"}
    assert (image.data, image.mime_type, link.uri) == ("aGk=", "image/png", "shop://orders/A1")
    assert remark.text == "Source: the ledger"
    assert "private" not in result.model_dump_json()
    call = live.project.runtime.get_call(call_of(result))
    assert (call.tool, call.agent, call.user) == ("shop.get_order", "support", "u1")


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26"])
def test_the_oldest_revisions_get_sources_as_text(live, token, version):
    request = {"name": "get_order", "arguments": {"order": "A1"}}
    reply = live.client(token).post(
        "/mcp/support",
        json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": request},
        headers={"MCP-Protocol-Version": version, "Accept": "application/json, text/event-stream"},
    )
    assert {"type": "text", "text": "Source: shop://orders/A1"} in reply.json()["result"]["content"]


@pytest.mark.parametrize("mode", ERAS)
async def test_a_refusal_is_a_tool_error_that_says_what_to_do(live, mode):
    async with connected(live, live.token(agent="viewer"), "viewer", mode=mode) as client:
        for name, arguments, expected, words in [
            ("refund", {"order": "A1", "cents": 1}, "denied", "not to reader"),
            ("get_order", {"ordr": "A1"}, "invalid", "ordr"),
            ("get_ordr", {}, "invalid", "get_order"),
            ("get_order", {"order": "x" * 1_100_000}, "invalid", "larger than"),
            ("nul\0" * 5000, {}, "invalid", "no tool"),
        ]:
            result = await client.call_tool(name[:300], arguments)
            assert (result.is_error, status(result)) == (True, expected)
            assert words in said(result)
    assert ledger(live.project) == []


async def test_limits_belong_to_the_token(live, token):
    rule = Rule(source="shop", operation="add_note", limits=[{"max": 1, "per": "1h"}])
    await live.project.runtime.admin.aset_rule(rule)
    for bearer, expected in [(token, "ok"), (token, "limited"), (live.token(agent="support", user="u1"), "ok")]:
        async with connected(live, bearer) as client:
            assert status(await client.call_tool("add_note", {"text": "hello"})) == expected


async def test_a_long_result_is_a_preview_that_only_its_own_token_can_read_on(live, token):
    async with connected(live, token) as client, connected(live, live.token(agent="support", user="u1")) as other:
        first = await client.call_tool("catalogue", {"size": 60_000})
        assert first.structured_content is None
        assert "000004999\n\n\n[Preview: the first 50000 of 60000 characters." in said(first)
        listed = [[tool.name for tool in (await each.list_tools()).tools] for each in (client, other)]
        assert listed[0] == [*listed[1], "sayso_read_result"]
        page = {"call_id": call_of(first), "offset": 50_000}
        assert said(await client.call_tool("sayso_read_result", page)).startswith("000005000\n")
        whole = said(await client.call_tool("sayso_read_result", page | {"offset": 0}))
        assert whole.endswith("Go on with offset 50000.]")
        assert status(await other.call_tool("sayso_read_result", page)) == "failed"


async def test_a_broken_store_runs_nothing_and_is_not_described(live, token, monkeypatch):
    def refuse(*_, **__):
        raise StoreError("The store /srv/secret/place.db cannot be written")

    async with connected(live, token) as client:
        monkeypatch.setattr(live.project.runtime.store, "awrite", refuse)
        result = await client.call_tool("add_note", {"text": "hello"})
        monkeypatch.undo()
    assert result.is_error
    assert "worklog" in said(result)
    assert "/srv" not in said(result)
    assert ledger(live.project) == []


async def test_questions_go_to_the_clients_user(live, token):
    asked, callback = answering(["cancel"], ["accept", "XL"], ["accept", "L"], ["accept", 2], ["decline"])
    async with connected(live, token, elicitation_callback=callback) as client:
        assert status(closed := await client.call_tool("pick_size")) == "pending"
        assert "must be one of" in said(await client.call_tool("pick_size"))
        answered = await client.call_tool("pick_size")
        assert (said(answered), call_of(answered)) == ("2 of L", call_of(closed))
        assert status(await client.call_tool("pick_size")) == "rejected"
    assert asked == [("Which size?", "string")] * 3 + [("How many?", "integer"), ("Which size?", "string")]


@pytest.mark.parametrize("reply", [{"action": "accept", "content": {"answer": 2}}, {"action": "decline"}])
async def test_a_late_reply_does_not_answer_the_next_question(live, reply):
    project, runtime = live.project, live.project.runtime
    shown = await runtime.acall("shop.pick_size", {}, agent=project.agents["support"])
    await runtime.asubmit(shown.id, "L", by="dana")
    await runtime.aresume(shown.run_id, agent=project.agents["support"])
    with pytest.raises(Conflict):
        await questions.take_reply(project, Principal.for_command_line(runtime.store), shown, reply)
    call = runtime.get_call(shown.id)
    assert (call.status, call.summary) == ("pending", "How many?")


async def test_a_client_cannot_approve_through_a_form(live, token):
    asked, callback = answering(["accept", True])
    async with connected(live, token, elicitation_callback=callback) as client:
        arguments = {"order": "A1", "cents": 5}
        forged = {"input_responses": {"answer": types.ElicitResult(action="accept")}, "request_state": "0" * 32}
        assert [status(await client.call_tool("refund", arguments, **forged)) for _ in range(2)] == ["pending"] * 2
        with pytest.raises(mcp.MCPError, match="requestState"):
            await client.call_tool("refund", arguments, request_state="approved")
    assert (asked, ledger(live.project)) == ([], [])


@pytest.mark.parametrize("mode", ERAS)
async def test_a_question_that_the_client_cannot_show_is_answered_elsewhere(live, token, mode):
    async with connected(live, token, mode=mode) as client:
        for answer in ("S", 3):
            waiting = await client.call_tool("pick_size")
            assert status(waiting) == "pending"
            await live.project.runtime.asubmit(call_of(waiting), answer)
        assert said(await client.call_tool("pick_size")) == "3 of S"
    assert len(live.project.runtime.calls()) == 1


async def test_an_external_result_is_collected(live, token):
    async with connected(live, token) as client:
        waiting = await client.call_tool("count_stock", {"item": "hats"})
        assert "another system" in said(waiting)
        await live.project.runtime.asubmit(call_of(waiting), 7)
        assert (await client.call_tool("count_stock", {"item": "hats"})).structured_content == {"result": 7}


@pytest.mark.parametrize("schema", [{"type": "array"}, {"type": "object", "properties": {"at": {"type": "object"}}}])
async def test_a_question_that_fits_no_form_is_pending(live, token, schema):
    def ask():
        raise Question("Where?", schema=schema)

    live.project.agents["support"].add_tool(
        Tool.from_schema("ask", "Ask.", {"type": "object"}, ask, severity="read-only")
    )
    asked, callback = answering()
    async with connected(live, token, elicitation_callback=callback) as client:
        assert (status(await client.call_tool("ask")), asked) == ("pending", [])


@pytest.mark.parametrize("mode", ERAS)
async def test_unusual_schemas_and_values_come_through_unchanged(live, token, mode):
    schema = {"type": "object", "properties": {"any": True, "none": False, "n": {"default": None, "const": None}}}
    echo = Tool.from_schema("echo", "Echo.", schema, lambda **sent: sent["any"], severity="read-only")
    live.project.agents["support"].add_tool(echo)
    async with connected(live, token, mode=mode) as client:
        [listed] = [tool for tool in (await client.list_tools()).tools if tool.name == "echo"]
        assert listed.input_schema["properties"]["n"] == schema["properties"]["n"]
        for value in [{"a": None, "b": 2**70, "c": "\0 é 😀"}, [], 0, None]:
            result = await client.call_tool("echo", {"any": value})
            assert result.structured_content == (value if isinstance(value, dict) else {"result": value})
        assert (await client.call_tool("echo", {"any": ""})).is_error is False
