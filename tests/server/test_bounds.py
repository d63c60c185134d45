"""Side doors: ways round who may use an agent or settle a call, and requests that race or arrive late."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso.agent import Agent
from sayso.project.agents import Agents
from sayso.testing import call
from tests.server.kit import ask, declared_for_now, eventually, ok, reaches, refused, script, try_tool

START = "/api/v1/agents/support/runs"
FRONT = '[sources.desk]\nkind = "agent"\nagent = "support"\n[agents.front]\nrole = "operator"\ntools = ["desk.*"]\n'
SLOW = """
import asyncio
from sayso import Context, Question, tool

@tool(severity="mutating-recoverable", timeout=0.2)
async def collect(ctx: Context) -> object:
    "Have a parcel collected."
    if not ctx.answer:
        raise Question("When?")
    await asyncio.sleep(5)
"""


def test_trying_an_agent_as_a_tool_needs_that_agent_to_be_open(start_server):
    live = start_server(FRONT)
    live.accounts.change_user("edith", agents=["front"], by="test")
    live.accounts.change_user("rita", agents=["front", "support"], by="test")
    edith, rita = live.acting(user="edith"), live.acting(user="rita")
    model = script(live.project, "Hello.")
    for name in ("desk.support", "support"):
        for through in (None, "front"):
            body = {"arguments": {"prompt": "Hi"}, "agent": through}
            assert "not been opened" in refused(edith.post(f"/api/v1/tools/{name}/calls", json=body), 403)
    assert not model.requests
    listed = [{tool["name"] for tool in ok(each.get("/api/v1/tools"))} for each in (edith, rita)]
    assert ["desk.support" in names for names in listed] == [False, True]
    assert try_tool(rita, "desk.support", prompt="Hi")["content"] == "Hello."


def test_cancelling_a_called_agents_run_lets_the_outer_one_resume(start_server):
    live = start_server(FRONT)
    dana = live.acting(user="dana")
    script(live.project, call("support", prompt="Refund A1"), "It was stopped.", agent="front")
    script(live.project, call("refund", order="A1", cents=1))
    run = ask(dana, "paused", agent="front")
    ok(dana.post(f"/api/v1/runs/{run['pending'][0]['run_id']}/cancel"))
    assert reaches(dana, run["id"], "completed")["output"] == "It was stopped."


def test_a_question_on_the_way_does_not_widen_who_settles_a_call(start_server, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    live = start_server('[sources.slow]\nkind = "python"\nmodule = "../slow.py"\n')
    live.project.runtime.admin.switch("support", "slow.collect", True)
    live.accounts.change_user("edith", agents=["support"], by="test")
    edith, omar = live.acting(user="edith"), live.acting(user="omar")
    address = f"/api/v1/calls/{try_tool(edith, 'slow.collect')['id']}"
    refused(edith.post(f"{address}/resolve", json={"happened": True}), 403)
    ok(edith.post(f"{address}/submit", json={"result": "Today"}))
    eventually(lambda: ok(edith.get(address))["status"] == "unknown")
    assert ok(edith.get("/api/v1/approvals"))["items"] == []
    refused(edith.post(f"{address}/resolve", json={"happened": True}), 403)
    ok(omar.post(f"{address}/resolve", json={"happened": True}))


def test_whoever_needs_a_separate_approver_cannot_have_the_call_run_again(start_server):
    live = start_server(
        '[[rules]]\nsource = "shop"\noperation = "book_courier"\nrequires_approval = true\nseparate_approver = true\n'
    )
    dana, omar = live.acting(user="dana"), live.acting(user="omar")
    trial = {"arguments": {"order": "A1"}, "agent": "support"}
    address = f"/api/v1/calls/{ok(dana.post('/api/v1/tools/shop.book_courier/calls', json=trial))['id']}"
    ok(omar.post(f"{address}/approve"))
    eventually(lambda: ok(dana.get(address))["status"] == "unknown")
    assert "someone else" in refused(dana.post(f"{address}/resolve", json={"happened": False}), 403)
    assert ["It did not happen" in each.get("/approvals").text for each in (dana, omar)] == [False, True]
    ok(omar.post(f"{address}/resolve", json={"happened": False}))


def test_of_two_bodies_that_race_for_a_key_the_one_that_is_accepted_runs(live, monkeypatch):
    token, begun, astart = live.acting(agent="support"), threading.Event(), Agent.astart
    second_is_answered = threading.Event()
    script(live.project, "Done.")

    async def slow_to_answer(self, prompt, **options):
        run = await astart(self, prompt, **options)
        begun.set()
        if prompt == "First":
            await asyncio.to_thread(second_is_answered.wait, 20)
        return run

    def start(prompt):
        return token.post(START, json={"prompt": prompt}, headers={"Idempotency-Key": "k"})

    monkeypatch.setattr(Agent, "astart", slow_to_answer)
    refused(start(" "), 422)  # which leaves the key free
    with ThreadPoolExecutor() as pool:
        first = pool.submit(start, "First")
        assert begun.wait(20)
        refused(start("Second"), 409)
        second_is_answered.set()
        assert ok(first.result(), 202)["prompt"] == "First"


def test_a_key_is_not_used_again_for_another_user(live):
    token = live.acting(agent="support", any_user=True)
    script(live.project, "Done.", "Done.")
    answers = [token.post(START, json={"prompt": "Go", "user": u}, headers={"Idempotency-Key": "k"}) for u in "aba"]
    assert [each.status_code for each in answers] == [202, 409, 202]


def test_whoever_had_an_agent_that_is_gone_is_not_told_the_others(live):
    with declared_for_now(live.project, "gone"):
        live.accounts.change_user("rita", agents=["gone"], by="test")
        token, rita = live.acting(agent="gone"), live.acting(user="rita")
    for answer in (
        *(token.post(path, json={"prompt": "Go"}) for path in ("/mcp/gone", "/a2a/gone", "/api/v1/agents/gone/runs")),
        rita.get("/api/v1/agents/gone"),
        rita.get("/api/v1/runs?agent=gone&conversation=c"),
        rita.post("/api/v1/tools/shop.find_order/calls", json={"agent": "gone"}),
    ):
        assert "analyst" not in refused(answer, 404)


@pytest.mark.slow
def test_a_stored_agent_is_not_read_from_postgresql_on_the_event_loop(start_server, postgres_url, monkeypatch):
    live, read, on_loop = start_server(store=postgres_url), Agents.stored.fget, []
    dana = live.acting(user="dana")
    ok(dana.post("/api/v1/agents", json={"name": "brief", "model": "ollama:x"}))
    monkeypatch.setattr(
        Agents, "stored", property(lambda self: on_loop.append(asyncio._get_running_loop()) or read(self))
    )
    ok(live.acting(agent="brief").get("/a2a/brief"))
    ok(dana.post("/api/v1/agents/brief/runs", json={"prompt": "Go"}))
    ok(dana.put("/api/v1/agents/brief/tools/shop.send_voucher", json={"on": True}))
    ok(dana.post("/api/v1/tools/shop.send_voucher/calls", json={"agent": "brief"}))
    for page in ("?conversation=c", "/tools", "/settings"):
        assert dana.get(f"/agents/brief{page}").status_code == 200
    assert set(on_loop) == {None}
