"""A repeated request meets its call, and no write happens twice by accident."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from sayso import Rule
from sayso.core.values import moment, now
from sayso.services.gateway import deduplication, dispatcher
from sayso.testing import ScriptedModel, call
from tests.server.gateway.kit import ERAS, call_of, connected, ledger, said, status, until

REFUND = "refund", {"order": "A1", "cents": 500}
SHIP = "ship", {"order": "A1"}


def later(monkeypatch, seconds):
    monkeypatch.setattr(deduplication, "now", lambda: now() + seconds * 1000)


@pytest.fixture
def requests(monkeypatch):
    """Each request that reaches a dispatcher's slow path, with the task that handles it."""
    arrived, handle = [], dispatcher.CallDispatcher._find_or_make_call

    async def noting(self, pending, request_hash):
        arrived.append(SimpleNamespace(pending=pending, task=asyncio.current_task()))
        return await handle(self, pending, request_hash)

    monkeypatch.setattr(dispatcher.CallDispatcher, "_find_or_make_call", noting)
    return arrived


async def background_work_has_had_its_chance(live):
    """Waits until the server has found and run a background call that is approved only now."""
    runtime, agent = live.project.runtime, live.project.agents["support"]
    await runtime.admin.aset_rule(Rule(source="shop", operation="get_order", requires_approval=True))
    later_call = await runtime.acall("get_order", {"order": "Z"}, agent=agent, background=True)
    await runtime.aapprove(later_call.id, by="dana")
    await until(lambda: runtime.get_call(later_call.id).status == "ok")


@pytest.mark.parametrize("mode", ERAS)
async def test_a_gated_call_runs_when_it_is_collected_and_repeats_for_a_minute(live, token, mode, monkeypatch):
    async with connected(live, token, mode=mode) as client:
        first = await client.call_tool(*REFUND)
        assert (first.is_error, status(first)) == (True, "pending")
        assert "exactly the same arguments" in said(first)
        assert call_of(await client.call_tool("shop.refund", {"cents": 500, "order": "A1"})) == call_of(first)
        await live.project.runtime.aapprove(call_of(first), by="dana")
        await background_work_has_had_its_chance(live)
        assert ledger(live.project) == []
        assert said(await client.call_tool(*REFUND)) == "Refunded"
        later(monkeypatch, 55)
        again = await client.call_tool(*REFUND)
        assert (status(again), call_of(again)) == ("ok again", call_of(first))
        assert "A repeat" in said(again)
        later(monkeypatch, 61)
        assert call_of(await client.call_tool(*REFUND)) != call_of(first)
    assert ledger(live.project) == ["refund A1 500"]


async def test_a_decision_within_the_wait_answers_the_first_request(live, token, monkeypatch):
    monkeypatch.setattr(dispatcher, "WAIT_SECONDS", 30)
    runtime = live.project.runtime
    async with connected(live, token) as client:
        request = asyncio.create_task(client.call_tool(*REFUND))
        [waiting] = await until(lambda: runtime.calls(status="pending"))
        await runtime.aapprove(waiting.id, by="dana", arguments={"order": "A1", "cents": 100})
        result = await request
    assert status(result) == "ok"
    assert '[The approver changed the arguments to {"order":"A1","cents":100}]' in said(result)
    assert ledger(live.project) == ["refund A1 100"]


async def test_an_approval_is_for_one_token_and_one_set_of_arguments(live, token):
    async with connected(live, token) as client, connected(live, live.token(agent="support", user="u1")) as other:
        await live.project.runtime.aapprove(call_of(await client.call_tool(*REFUND)), by="dana")
        assert status(await other.call_tool(*REFUND)) == "pending"
        assert status(await client.call_tool("refund", {"order": "A1", "cents": 501})) == "pending"
    assert ledger(live.project) == []


async def test_a_rejection_an_expiry_and_a_new_rule_all_reach_the_client(live, token):
    runtime = live.project.runtime
    async with connected(live, token) as client:
        await runtime.areject(call_of(await client.call_tool(*REFUND)), by="dana", reason="Too much.")
        assert "Too much." in said(await client.call_tool(*REFUND))
        assert status(await client.call_tool(*REFUND)) == "rejected again"

        await runtime.aapprove(call_of(await client.call_tool("refund", {"order": "B", "cents": 9})), by="dana")
        await runtime.admin.aset_rule(Rule(source="shop", operation="refund", deny_when="args.cents == 9"))
        assert status(await client.call_tool("refund", {"order": "B", "cents": 9})) == "denied"

        runtime.limits = replace(runtime.limits, approval_wait=0.05)
        waiting = runtime.get_call(call_of(await client.call_tool("refund", {"order": "C", "cents": 1})))
        await until(lambda: waiting.expires_at is None or waiting.expires_at < moment(now()))
        assert "in time" in said(await client.call_tool("refund", {"order": "C", "cents": 1}))
    assert ledger(live.project) == []


async def test_racing_on_two_servers_gated_calls_are_one_and_ungated_ones_are_many(serve, location):
    one, two = serve(store=location), serve(store=location)
    token, runtime = one.token(agent="support"), one.project.runtime
    await runtime.admin.aset_rule(Rule(source="shop", operation="add_note", approve_when="args.text == 'big'"))
    await runtime.admin.aset_rule(Rule(source="shop", operation="get_order", approve_when="args.order == 'big'"))
    async with connected(one, token) as first, connected(two, token, mode="legacy") as second:

        async def race(*request):
            return await asyncio.gather(*(client.call_tool(*request) for client in (first, second) * 4))

        for gated in [REFUND, ("add_note", {"text": "big"}), ("get_order", {"order": "big"})]:
            [waiting] = set(map(call_of, await race(*gated)))
            await runtime.aapprove(waiting, by="dana")
            assert sorted(map(status, await race(*gated))) == ["ok"] + ["ok again"] * 7
        reads = await race("get_order", {"order": "small"})
        assert (len(set(map(call_of, reads))), set(map(status, reads))) == (8, {"ok"})
        await runtime.admin.aset_rule(Rule(source="shop", operation="add_note", repeats="allow"))
        writes = await race("add_note", {"text": "small"})
        assert (len(set(map(call_of, writes))), set(map(status, writes))) == (8, {"ok"})
    assert ledger(one.project) == ["refund A1 500", "note big"] + ["note small"] * 8


async def test_equal_writes_that_were_all_sent_before_the_first_ended_run_once(serve, location, requests):
    one, two = serve(store=location), serve(store=location)
    token = one.token(agent="support")
    async with connected(one, token) as first, connected(two, token, mode="legacy") as second:
        sent = asyncio.gather(*(client.call_tool(*SHIP) for client in (first, second) * 4))
        await until(lambda: len(requests) == 8 and ledger(one.project))
        (one.project.folder / "go").touch()
        assert sorted(status(each).split()[0] for each in await sent) == ["limited"] * 7 + ["ok"]
    assert ledger(one.project) == ["ship A1"]


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("mode", ERAS)
async def test_a_write_whose_client_left_is_finished_and_collected_not_repeated(
    live, token, mode, finished, monkeypatch, requests
):
    monkeypatch.setattr(dispatcher, "FIRST_CLAIM_MS", 0)
    runtime, go = live.project.runtime, live.project.folder / "go"
    async with connected(live, token, mode=mode) as client:
        request = asyncio.create_task(client.call_tool(*SHIP))
        await until(lambda: ledger(live.project))
        request.cancel()
        await until(lambda: requests[0].pending.gone)
        if finished:
            go.touch()
            await until(lambda: runtime.calls(status="ok"))
        asyncio.get_running_loop().call_later(0.1, go.touch)
        assert status(await client.call_tool(*SHIP)) == "ok again"
        assert status(await client.call_tool(*SHIP)) == "limited"
        assert ledger(live.project) == ["ship A1"]
        assert status(await client.call_tool(*SHIP)) == "ok"


def test_a_cancellation_on_another_connection_counts_as_leaving(live, token):
    headers = {"MCP-Protocol-Version": "2025-06-18", "Accept": "application/json, text/event-stream"}

    def post(**message):
        return live.client(token).post("/mcp/support", json={"jsonrpc": "2.0", **message}, headers=headers)

    async def scenario():
        ship = {"method": "tools/call", "params": {"name": "ship", "arguments": SHIP[1]}}
        request = asyncio.create_task(asyncio.to_thread(post, id=7, **ship))
        await until(lambda: ledger(live.project))
        post(method="notifications/cancelled", params={"requestId": 7})
        assert "cancelled" in (await asyncio.wait_for(request, 10)).text
        (live.project.folder / "go").touch()
        assert post(id=8, **ship).json()["result"]["_meta"]["sayso/repeat"]

    asyncio.run(scenario())
    assert ledger(live.project) == ["ship A1"]


async def test_an_approval_does_not_run_for_a_client_that_left(live, token, monkeypatch, requests):
    monkeypatch.setattr(dispatcher, "WAIT_SECONDS", 30)
    async with connected(live, token) as client:
        request = asyncio.create_task(client.call_tool(*REFUND))
        [waiting] = await until(lambda: live.project.runtime.calls(status="pending"))
        request.cancel()
        await until(lambda: requests[0].pending.gone)
        await live.project.runtime.aapprove(waiting.id, by="dana")
        await until(requests[0].task.done)
        assert ledger(live.project) == []
        assert status(await client.call_tool(*REFUND)) == "ok"


@pytest.mark.parametrize(("happened", "expected", "attempts"), [(True, "ok", 1), (False, "unknown", 2)])
async def test_an_unknown_write_matches_until_it_is_settled(live, token, monkeypatch, happened, expected, attempts):
    charge = "charge", {"order": "A1", "fault": "lost"}
    async with connected(live, token) as client:
        first = await client.call_tool(*charge)
        later(monkeypatch, 30 * 86400)
        again = await client.call_tool(*charge)
        assert (status(first), status(again), call_of(again)) == ("unknown", "unknown", call_of(first))
        assert len(ledger(live.project)) == 1
        await live.project.runtime.aresolve(call_of(first), happened=happened, by="dana")
        assert status(await client.call_tool(*charge)) == expected
    assert len(ledger(live.project)) == attempts


async def test_an_unknown_write_still_matches_once_its_run_is_cancelled(live, token):
    charge = "charge", {"order": "A1", "fault": "lost"}
    async with connected(live, token) as client:
        await client.call_tool(*charge)
        await live.project.runtime.acancel(live.project.runtime.runs()[0].id)
        assert status(await client.call_tool(*charge)) == "unknown"
    assert ledger(live.project) == ["charge A1"]


async def test_an_uncertain_write_needs_approval_until_one_is_given(live, token, monkeypatch):
    charge, runtime = ("charge", {"order": "A1", "fault": "bug"}), live.project.runtime
    async with connected(live, token) as client:
        failed = await client.call_tool(*charge)
        assert "may have taken effect" in said(failed)
        assert "/srv" not in failed.model_dump_json()
        await runtime.areject(call_of(await client.call_tool(*charge)), by="dana")
        assert status(await client.call_tool(*charge)) == "rejected"
        later(monkeypatch, 61)
        assert status(await client.call_tool(*charge)) == "pending"
        assert ledger(live.project) == ["charge A1"]
        assert [status(await client.call_tool("add_note", {"text": ""})) for _ in range(2)] == ["failed"] * 2


async def test_erased_calls_do_not_stand_in_for_new_ones(live, token):
    async with connected(live, token) as client:
        for _ in range(3):
            assert said(await client.call_tool("add_note", {"text": "hello"})) == "Noted"
            await live.project.runtime.aerase("u1")
    assert ledger(live.project) == ["note hello"] * 3


async def test_a_plain_read_is_not_looked_up(live, token, monkeypatch):
    monkeypatch.delattr(deduplication, "latest")
    async with connected(live, token) as client:
        assert status(await client.call_tool("get_order", {"order": "A1"})) == "ok"


async def test_an_agent_as_a_tool_is_collected_after_its_own_approval(serve):
    live = serve(
        '[sources.staff]\nkind = "agent"\nagent = "support"\n[agents.front]\nrole = "operator"\ntools = ["staff.*"]\n'
    )
    live.project.agents["support"].model = ScriptedModel(call("refund", **REFUND[1]), "It is refunded.")
    async with connected(live, live.token(agent="front"), "front") as client:
        ask = "support", {"prompt": "Refund A1"}
        assert [status(await client.call_tool(*ask)) for _ in range(2)] == ["pending"] * 2
        await live.project.runtime.aapprove(live.project.runtime.calls(tool="shop.refund")[0].id, by="dana")
        assert said(await client.call_tool(*ask)) == "It is refunded."
    assert ledger(live.project) == ["refund A1 500"]
