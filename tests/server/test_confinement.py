"""Each user has only the agents that are open to them, and a name that is used again inherits nothing."""

import pytest

from sayso import Agent, tool
from sayso.runtime.changes import AgentChange
from sayso.services import paging
from sayso.store.repositories.users import User
from sayso.testing import ScriptedModel, call
from tests.server.kit import PASSWORD, ask, done, ok, reaches, refused, script, sign_in

OTHER = """
[agents.other]
model = "openai:gpt-mini"
role = "operator"
owner = "rival"
tools = ["shop.*", "basics.ask_user"]
"""
DECISIONS = {"approve": {}, "reject": {}, "submit": {"result": "x"}, "resolve": {"happened": True}}
WAITS = {
    "approval": call("refund", order="A1", cents=1),
    "unknown": call("book_courier", order="A1"),
    "external": call("print_label", order="A1"),
    "question": call("ask_user", question="Which order?"),
}


def add_user(live, name, tier, *agents):
    live.accounts.add_user(User(name=name, tier=tier, agents=agents), PASSWORD, by="test")
    return live.acting(user=name)


def waiting(client):
    return [each["call"]["id"] for each in ok(client.get("/api/v1/approvals"))["items"]]


def assert_hidden(client, run):
    call_id = run["calls"][0]["id"]
    for place in ("/api/v1/approvals?limit=1", "/api/v1/calls", "/api/v1/runs", "/approvals", "/worklog", "/agents"):
        assert run["id"][4:] not in client.get(place).text, place
    for place in ("", "/log", "/events"):
        refused(client.get(f"/api/v1/runs/{run['id']}{place}"), 404)
    for place in (f"/api/v1/calls/{call_id}", f"/approvals/{call_id}/card", f"/runs/{run['id']}"):
        assert client.get(place).status_code == 404, place
    polled = ok(client.get("/poll", params={"run": f"{run['id']}:0"}))
    assert (polled["waiting"], polled["stale"], ok(client.get("/api/v1/approvals"))["total"]) == (0, [], 0)
    for decision, body in DECISIONS.items():
        refused(client.post(f"/api/v1/calls/{call_id}/{decision}", json=body), 404)


def test_an_operator_has_only_the_calls_of_their_agents(start_server):
    live = start_server(OTHER)
    omar, olga = live.acting(user="omar"), add_user(live, "olga", "operator", "other")
    for wait in WAITS.values():
        script(live.project, wait, agent="other")
        run = ask(live.acting(agent="other", user="u1"), "paused", agent="other")
        assert_hidden(omar, run)
        assert run["calls"][0]["id"] in waiting(olga)
    no_agent = live.project.runtime.call("shop.refund", {"order": "A1", "cents": 1}, role="operator")
    assert_hidden(omar, {"id": no_agent.run_id, "calls": [{"id": no_agent.id}]})
    assert done(live.project) == []


def test_an_agent_in_an_applications_code_can_be_opened_to_an_operator(live, dana):
    @tool(severity="destructive")
    def wire() -> str:
        """Wire money."""

    billing = Agent(
        ScriptedModel(call("wire")), name="billing", role="operator", tools=[wire], runtime=live.app_state.runtime
    )
    pending = billing.run("Pay").pending[0]
    omar = live.acting(user="omar")
    assert waiting(omar) == []
    ok(dana.patch("/api/v1/users/omar", json={"agents": ["billing"]}))
    assert waiting(omar) == [pending.id]
    assert "sayso agents remove billing" in refused(dana.post("/api/v1/agents", json={"name": "billing"}), 409)
    ok(omar.post(f"/api/v1/calls/{pending.id}/approve"))


def test_a_user_tries_tools_only_through_their_agents(start_server):
    live = start_server(OTHER)
    note, ed = "/api/v1/tools/shop.add_note/calls", add_user(live, "ed", "editor", "analyst")
    assert {each["name"] for each in ok(ed.get("/api/v1/tools"))} == {
        "shop.find_order",
        "shop.find_supplier",
        "basics.calculate",
    }
    refused(ed.get("/api/v1/tools/shop.add_note"), 404)
    for agent in (None, "support"):
        refused(ed.post(note, json={"arguments": {"text": "x"}, "agent": agent}), 403)
    live.accounts.change_user("ed", agents=["analyst", "other"], by="test")
    assert ok(ed.post(note, json={"arguments": {"text": "y"}}))["agent"] == "other"
    live.accounts.change_user("ed", agents=["support", "other"], by="test")
    assert "other, support" in refused(ed.post(note, json={"arguments": {"text": "z"}}), 422)
    assert done(live.project) == ["note y"]


@pytest.mark.parametrize("kind", ["external", "question"])
def test_a_question_or_external_call_is_for_its_user_and_the_agents_operators(live, kind):
    own, neighbour = (
        add_user(live, "own", "editor", "support"),
        add_user(live, "neighbour", "editor", "support"),
    )
    for answering in (own, live.acting(user="omar")):
        script(live.project, WAITS[kind], "Done.")
        run = ask(own, "paused")
        path = f"/api/v1/calls/{run['calls'][0]['id']}"
        assert waiting(neighbour) == [] and waiting(answering) == [run["calls"][0]["id"]]
        refused(neighbour.get(path), 404)
        for decision in ("submit", "reject"):
            refused(neighbour.post(f"{path}/{decision}", json=DECISIONS[decision]), 403)
        ok(answering.post(f"{path}/submit", json={"result": "A1"}))
        reaches(own, run["id"], "completed")


def test_a_new_user_gets_nothing_of_a_removed_one(live, dana, monkeypatch):
    def start(client):
        body, key = {"prompt": "Go", "conversation": "c"}, {"Idempotency-Key": "k"}
        return ok(client.post("/api/v1/agents/support/runs", json=body, headers=key))

    old, capitals = sign_in(live.client(), "rita"), live.acting(agent="support", user="Rita")
    backend = live.acting(agent="support", any_user=True)
    script(live.project, WAITS["question"], WAITS["question"], WAITS["question"])
    runs = [reaches(old, start(old)["id"], "paused"), ask(capitals, "paused")]
    ok(dana.delete("/api/v1/users/rita"))
    assert waiting(dana) == []
    refused(capitals.get("/api/v1/runs"), 401)
    runs.append(ask(backend, "paused", user="rita"))

    new = add_user(live, "rita", "reader", "support")
    refused(old.get("/api/v1/runs"), 401)
    assert waiting(dana) == []
    for run in runs:
        for client in (live.acting(agent="support", user=run["user"]), new):
            refused(client.get(f"/api/v1/runs/{run['id']}"), 404)
        assert ok(dana.get(f"/api/v1/runs/{run['id']}"))["status"] == "cancelled"
    monkeypatch.setattr(paging, "MOST_SCANNED", 1)
    assert ok(new.get("/api/v1/runs?limit=1")) == ok(new.get("/api/v1/calls?limit=1")) == {"items": [], "next": None}
    model = script(live.project, "Hello.")
    assert reaches(new, start(new)["id"], "completed")["id"] != runs[0]["id"]
    assert len(model.requests[0].messages) == 1
    assert ok(dana.post("/api/v1/log/verification"))["ok"]


def test_a_new_user_does_not_get_the_list_of_the_old_ones_decisions(live):
    script(live.project, WAITS["approval"])
    call_id = ask(live.acting(agent="support"), "paused")["calls"][0]["id"]
    old = live.acting(user="omar")
    ok(old.post(f"/api/v1/calls/{call_id}/reject", headers={"Idempotency-Key": "k"}))
    assert call_id in old.get("/approvals/decided").text
    live.accounts.remove_user("omar", by="test")
    new = add_user(live, "omar", "operator", "support")
    assert call_id not in new.get("/approvals/decided").text
    refused(new.post(f"/api/v1/calls/{call_id}/reject", headers={"Idempotency-Key": "k"}), 409)


def test_a_removed_agents_conversations_end(live, dana):
    for _ in range(2):
        make_temp(live, dana)
        assert "Said before" not in dana.get("/agents/temp?conversation=c").text
        model = script(live.project, "Hello.", agent="temp")
        ask(dana, "completed", "Said before", agent="temp", conversation="c")
        assert len(model.requests[0].messages) == 1
        ok(dana.delete("/api/v1/agents/temp"))


def make_temp(live, dana):
    ok(dana.post("/api/v1/agents", json={"name": "temp", "model": "openai:gpt-mini", "role": "operator"}))
    for name in ("refund", "book_courier"):
        ok(dana.put(f"/api/v1/agents/temp/tools/shop.{name}", json={"on": True}))
    ok(dana.patch("/api/v1/users/omar", json={"agents": ["temp"]}))


@pytest.mark.parametrize("how", ["api", "library", "release 0.1.0"])
def test_a_new_agent_gets_nothing_of_a_removed_one(live, dana, how):
    make_temp(live, dana)
    runtime, token, omar = live.project.runtime, live.acting(agent="temp"), live.acting(user="omar")
    runtime.admin.set_setting("shop.refund", "currency", "NOK", agent="temp")
    script(live.project, WAITS["unknown"], WAITS["approval"], call("refund", order="A2", cents=2), agent="temp")
    unknown, pending = ask(token, "paused", agent="temp"), ask(token, "paused", agent="temp")
    approved = live.project.agents["temp"].run("Go")
    runtime.approve(approved.pending[0].id, by="dana")

    if how == "api":
        ok(dana.delete("/api/v1/agents/temp"))
    elif how == "library":
        live.project.agents.remove("temp")
    else:
        runtime.admin.change(AgentChange("temp", None), by="test")
    if how != "release 0.1.0":
        assert waiting(dana) == [unknown["calls"][0]["id"]]

    ok(dana.post("/api/v1/agents", json={"name": "temp"}))
    refused(token.get("/api/v1/runs"), 401)
    assert live.accounts.user("omar").agents == ()
    assert not any(each["on"] for each in ok(dana.get("/api/v1/agents/temp/tools")))
    assert not runtime.store.db.read(runtime.catalog.read_config).values.all_settings
    ok(dana.patch("/api/v1/users/omar", json={"agents": ["temp"]}))
    assert_hidden(omar, unknown)
    assert [runtime.get_run(run).status for run in (pending["id"], approved.id)] == ["cancelled"] * 2
    assert live.project.resume(approved.id).status == "cancelled" and done(live.project) == []
