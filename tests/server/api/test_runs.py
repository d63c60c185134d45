"""Starting runs, deciding on their calls, and following them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

import pytest

from sayso import load
from sayso.runtime.changes import AgentChange
from sayso.services import paging
from sayso.testing import call
from sayso.workers import work
from tests.server.kit import Halting, ask, done, eventually, frames, ok, reaches, refused, script, try_tool

START = "/api/v1/agents/support/runs"


def inbox(client):
    return [each["call"]["tool"] for each in ok(client.get("/api/v1/approvals"))["items"]]


def test_a_gated_run_resumes_by_itself_once_decided(live):
    token, omar = live.acting(agent="support", user="u1"), live.acting(user="omar")
    model = script(live.project, [call("refund", order="A1", cents=9000), call("refund", order="B2", cents=5)], "Done.")
    run = ask(token, "paused")
    first, second = (f"/api/v1/calls/{each['id']}" for each in run["pending"])
    assert (inbox(omar), inbox(live.acting(user="edith"))) == (["shop.refund"] * 2, [])
    assert ok(omar.get(first))["summary"] == "Refund 90.00 on order A1"
    for verb, body in (("approve", {}), ("reject", {}), ("submit", {"result": 1}), ("resolve", {"happened": True})):
        refused(token.post(f"{first}/{verb}", json=body), 403)
    assert "no key 'by'" in refused(omar.post(f"{first}/approve", json={"by": "dana"}), 422)
    refused(omar.post(f"{first}/approve", json={"arguments": {"order": "A1", "cents": "many"}}), 422)
    assert "Policy denies" in refused(
        omar.post(f"{first}/approve", json={"arguments": {"order": "A", "cents": 60000}}), 403
    )
    ok(omar.post(f"{second}/reject", json={"reason": "Too small"}))
    with ThreadPoolExecutor() as pool:
        edit = {"arguments": {"order": "A1", "cents": 4000}}
        answers = pool.map(lambda _: omar.post(f"{first}/approve", json=edit).status_code, range(4))
        assert sorted(answers) == [200, 409, 409, 409]
    run = reaches(token, run["id"], "completed")
    assert (run["output"], run["calls"][0]["decided_by"]) == ("Done.", "omar")
    assert done(live.project) == ["refund A1 4000 other"]
    assert "Too small" in model.results[1]
    refused(omar.get(first), 404)


def test_a_separate_approver_is_someone_else_even_for_an_admin(live, dana):
    pending = try_tool(dana, "shop.close_account", customer=7)
    assert ok(dana.get("/api/v1/approvals"))["items"][0]["needs_someone_else"]
    assert "someone else" in refused(dana.post(f"/api/v1/calls/{pending['id']}/approve"), 403)
    live.accounts.change_user("omar", admin=True, by="test")
    ok(live.acting(user="omar").post(f"/api/v1/calls/{pending['id']}/approve"))
    reaches(dana, pending["run_id"], "completed")
    assert done(live.project) == ["close 7 None '' True"]


def test_questions_results_and_unknown_outcomes_go_to_the_right_people(live, dana):
    rita, omar, edith = (live.acting(user=name) for name in ("rita", "omar", "edith"))
    question = call("ask_user", question="Which?", choices=["Black", "Grey"])
    model = script(live.project, question, call("print_label", order="A1"), call("book_courier", order="A1"), "Done.")
    run = ask(rita, "paused")

    def next_wait():
        return f"/api/v1/calls/{eventually(lambda: ok(dana.get('/api/v1/approvals'))['items'])[0]['call']['id']}"

    asked = next_wait()
    assert (inbox(rita), inbox(omar), inbox(edith)) == (["basics.ask_user"], ["basics.ask_user"], [])
    refused(edith.post(f"{asked}/submit", json={"result": "Grey"}), 404)
    refused(rita.post(f"{asked}/submit", json={"result": "Pink"}), 422)
    ok(rita.post(f"{asked}/submit", json={"result": "Grey"}))
    external = next_wait()
    refused(rita.post(f"{external}/submit", json={"result": "Label 1"}), 403)
    ok(omar.post(f"{external}/submit", json={"result": "Label 1"}))
    unknown = next_wait()
    assert (inbox(rita), inbox(edith), inbox(omar)) == ([], [], ["shop.book_courier"])
    refused(omar.post(f"{unknown}/resolve", json={"happened": "no"}), 422)
    ok(omar.post(f"{unknown}/resolve", json={"happened": True}))
    reaches(rita, run["id"], "completed")
    assert model.results[:2] == ["Grey", "Label 1"]

    token = live.acting(agent="support")
    script(live.project, question, "Done.")
    run = ask(token, "paused")
    refused(live.acting(agent="support").post(f"{next_wait()}/submit", json={"result": "Black"}), 404)
    ok(token.post(f"{next_wait()}/submit", json={"result": "Black"}))
    reaches(token, run["id"], "completed")


def test_a_called_agents_approval_shows_in_the_outer_chat(start_server):
    live = start_server(
        '[sources.desk]\nkind = "agent"\nagent = "support"\n[agents.front]\nrole = "operator"\ntools = ["desk.*"]'
    )
    dana = live.acting(user="dana")
    script(live.project, call("support", prompt="Refund A1"), "It is refunded.", agent="front")
    script(live.project, call("refund", order="A1", cents=1), "Done.")
    run = ask(dana, "paused", agent="front", conversation="c")
    approve = f"/api/v1/calls/{run['pending'][0]['id']}/approve"
    assert inbox(dana) == ["shop.refund"]
    for page in ("/agents/front?conversation=c", f"/runs/{run['id']}"):
        assert approve in dana.get(page).text
    ok(dana.post(approve))
    assert reaches(dana, run["id"], "completed")["output"] == "It is refunded."


def test_a_run_that_cannot_be_advanced_says_why(live, dana):
    ok(dana.post("/api/v1/agents", json={"name": "brief", "role": "operator"}))
    ok(dana.put("/api/v1/agents/brief/tools/shop.refund", json={"on": True}))
    script(live.project, call("refund", order="A1", cents=1), agent="brief")
    run = ask(dana, "paused", agent="brief")
    live.app_state.runtime.admin.change(
        AgentChange("brief", None), by="test"
    )  # as for a worker with an older sayso.toml
    ok(dana.post(f"/api/v1/calls/{run['pending'][0]['id']}/approve"))
    assert "no agent 'brief'" in eventually(lambda: ok(dana.get(f"/api/v1/runs/{run['id']}"))["stalled"])
    assert "cannot continue just now" in dana.get(f"/runs/{run['id']}/turn").text
    assert ok(dana.post(f"/api/v1/runs/{run['id']}/cancel"))["stalled"] is None


def test_an_idempotency_key_starts_one_run_for_each_caller(live):
    one, other = live.acting(agent="support"), live.acting(agent="support")
    script(live.project, "One.", "Two.")

    def start(client, prompt="Go"):
        return client.post(START, json={"prompt": prompt}, headers={"Idempotency-Key": "order-1"})

    with ThreadPoolExecutor() as pool:
        (first,) = {ok(answer, 202)["id"] for answer in pool.map(start, [one] * 5)}
    assert start(one).headers["Location"] == f"/api/v1/runs/{first}"
    assert "another body" in refused(start(one, "Something else"), 409)
    assert ok(start(other), 202)["id"] != first
    assert "no model" in refused(
        live.acting(agent="desktop").post("/api/v1/agents/desktop/runs", json={"prompt": "x"}), 422
    )


def test_a_stream_has_live_text_and_resumes_from_any_event(live):
    token = live.acting(agent="support")
    live.project.agents["support"].model = model = Halting()
    address = f"/api/v1/runs/{ok(token.post(START, json={'prompt': 'Go'}))['id']}/events"
    with token.stream("GET", address) as stream:
        seen = []
        for frame in frames(stream.iter_lines()):
            seen.append(frame)
            (model.finish if frame[1] == "text" else model.begin).set()
    assert (None, "text", {"text": "Half a "}) in seen
    stored = [frame for frame in seen if frame[0]]
    assert [number for number, _, _ in stored] == list(range(1, len(stored) + 1))
    assert (stored[-2][2]["data"]["text"], stored[-1][2]["status"]) == ("Half a\n\nsentence.", "completed")
    for last in range(len(stored)):
        assert list(frames(token.get(address, headers={"Last-Event-ID": str(last)}).iter_lines())) == stored[last:]
    assert token.get(address, headers={"Last-Event-ID": str(len(stored))}).status_code == 204
    refused(token.get(address, headers={"Last-Event-ID": "x"}), 422)


def test_a_stream_ends_with_its_token(live, dana):
    token = live.client(live.token("brief", agent="support"))
    script(live.project, call("refund", order="A1", cents=1), "Done.")
    run = ask(token, "paused")
    with token.stream("GET", f"/api/v1/runs/{run['id']}/events") as stream:
        events = frames(stream.iter_lines())
        assert len(list(takewhile(lambda frame: frame[2]["status"] != "paused", events))) > 3
        live.accounts.revoke_token("brief", by="test")
        ok(dana.post(f"/api/v1/calls/{run['pending'][0]['id']}/approve"))
        assert list(events) == []
    eventually(lambda: live.app_state.streams == 0)


def test_paging_gives_each_row_once_though_most_are_others(live, dana, monkeypatch):
    monkeypatch.setattr(paging, "MOST_SCANNED", 5)
    tokens = [live.accounts.create_token(name, agent="support", by="test") for name in "ab"]
    made = [
        live.project.runtime.call("shop.find_order", {"order": str(n)}, agent="support", token=tokens[n % 9 > 0][0].id)
        for n in range(30)
    ]

    def every(client, path, **query):
        found = []
        while True:
            page = ok(client.get(path, params=query))
            assert len(page["items"]) <= query["limit"]
            found, query["before"] = found + [each["id"] for each in page["items"]], page["next"]
            if not page["next"]:
                return found[::-1]

    for limit in (1, 3, 30):
        assert every(dana, "/api/v1/calls", limit=limit) == [each.id for each in made]
        assert every(live.client(tokens[0][1]), "/api/v1/runs", limit=limit) == [each.run_id for each in made[::9]]
    assert len(every(dana, "/api/v1/calls", limit=9, until="9999-01-01", since="0001-01-01", status="OK")) == 30
    assert every(dana, "/api/v1/runs", limit=9, since="9999-01-01") == []
    assert "Did you mean 'denied'" in refused(dana.get("/api/v1/calls?status=denid"), 422)


@pytest.mark.slow
async def test_on_postgresql_any_server_streams_a_workers_run(start_server, postgres_url):
    one, two = (start_server(store=postgres_url) for _ in range(2))
    dana, token = two.acting(user="dana"), one.token(agent="support")
    for page in ("/", "/approvals", "/worklog", "/worklog?show=changes", "/tokens", "/policy", "/agents/support"):
        assert "No worker is alive" in dana.get(page).text
    run = ok(one.client(token).post(START, json={"prompt": "Go"}), 202)

    def follow():
        with two.client(token).stream("GET", f"/api/v1/runs/{run['id']}/events") as stream:
            for _, kind, event in frames(stream.iter_lines()):
                if kind == "asked":
                    assert "No worker is alive" not in dana.get("/approvals").text
                    ok(dana.post(f"/api/v1/calls/{event['call']}/approve"))
        return event["status"]

    async with load(one.project.folder, store=postgres_url) as project:
        script(project, call("refund", order="A1", cents=1), "Done.")
        async with work(project):
            assert await asyncio.to_thread(follow) == "completed"
    assert done(project) == ["refund A1 1 other"]
    assert 'sayso_calls_total{status="ok",tool="shop.refund"} 1.0' in dana.get("/metrics").text
