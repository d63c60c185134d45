"""Every route, as every kind of caller."""

import re

from fastapi.routing import APIRoute

from sayso.server import api, monitoring, ui
from sayso.testing import call
from tests.server.kit import ask, done, ok, refused, script, sign_in, try_tool

ADMINS = {"admin", "admin's token"}
OPERATORS = ADMINS | {"operator"}
PEOPLE = OPERATORS | {"owner", "editor"}
CLIENTS = PEOPLE | {"agent", "other agent"}
KNOWN = CLIENTS | {"metrics"}
EVERYONE = KNOWN | {"nobody", "revoked"}
OWNERS = ADMINS | {"owner"}
OPENED = OPERATORS | {"owner"}

WHO = [
    (EVERYONE, "GET /healthz, GET /sign-in"),
    (set(), "GET /setup, POST /setup"),  # there is an admin
    (KNOWN, "GET ~/me"),
    (ADMINS | {"metrics"}, "GET /metrics"),
    (CLIENTS, "GET ~/agents, GET ~/runs, GET ~/calls"),
    (OPENED | {"agent"}, "GET ~/agents/{agent}, POST ~/agents/{agent}/runs"),
    (OPENED, "GET /agents/{agent}, POST ~/tools/{tool}/calls"),
    (
        OWNERS,
        "GET ~/runs/{run_id}, GET ~/runs/{run_id}/log, GET ~/runs/{run_id}/events, POST ~/runs/{run_id}/cancel,"
        "GET /runs/{run_id}, GET /runs/{run_id}/turn, GET ~/calls/{call_id}",
    ),
    (
        OPERATORS,
        "POST ~/calls/{call_id}/approve, POST ~/calls/{call_id}/reject, POST ~/calls/{call_id}/submit,"
        "POST ~/calls/{call_id}/resolve",
    ),
    (
        PEOPLE,
        "GET ~/approvals, GET ~/tools, GET ~/tools/{tool}, PUT ~/me/password,"
        "DELETE ~/me/session, GET /, GET /approvals, GET /agents, GET /tools, GET /tools/{tool}, GET /worklog,"
        "GET /account, GET ~/approvals/decided, GET /approvals/decided, GET /approvals/totals, GET /poll,"
        "GET /restore-notice",
    ),
    (OPERATORS | {"owner"}, "GET /approvals/{call_id}/card"),
]
"""Who gets in. Every route that is not listed is for admins alone."""

BODIES = {"submit": {"result": 1}, "resolve": {"happened": True}, "runs": {"prompt": " "}}


def routes():
    routers = (*api.ROUTERS, monitoring.router, *ui.ROUTERS)
    found = [(method, route.path_format) for each in routers for route in each.routes for method in route.methods]
    assert all(isinstance(route, APIRoute) for each in routers for route in each.routes)
    return sorted((each for each in found if each[0] != "HEAD"), key=lambda each: each[1].endswith("/me/session"))


def test_every_route_as_every_kind_of_caller(live):
    callers = {
        "nobody": live.client(),
        "revoked": live.client(live.token("old", user="dana")),
        "metrics": live.acting(metrics=True),
        "agent": live.acting(agent="support"),
        "other agent": live.acting(agent="analyst", user="rita"),
        "owner": sign_in(live.client(), "rita"),
        "editor": live.acting(user="edith"),
        "operator": sign_in(live.client(), "omar"),
        "admin's token": live.acting(user="dana"),
        "admin": sign_in(live.client(), "dana"),
    }
    live.accounts.revoke_token("old", by="test")
    script(live.project, call("refund", order="A1", cents=1))
    run = ask(callers["owner"], "paused")
    ok(callers["owner"].post(f"/api/v1/runs/{run['id']}/cancel"))
    names = {"run_id": run["id"], "call_id": run["calls"][0]["id"], "agent": "support", "tool": "shop.find_order"}
    names["source"] = "shop"
    listed = {each.strip().replace("~", "/api/v1"): who for who, several in WHO for each in several.split(",")}
    assert set(listed) <= {" ".join(route) for route in routes()}
    documented = ok(callers["nobody"].get("/openapi.json"))["paths"]
    assert {(method.upper(), path) for path in documented for method in documented[path]} == {
        route for route in routes() if route[1].startswith("/api/")
    }

    for method, path in routes():
        address = re.sub(r"{(\w+)}", lambda found: names.get(found[1], "absent"), path)
        body = None if method in ("GET", "DELETE") else BODIES.get(path.rpartition("/")[2], {})
        if path == "/sign-in" and method == "POST":
            continue  # it is open to all, and counts against them
        for name, client in callers.items():
            answer = client.request(method, address, json=body)
            signed_out = answer.status_code == 401 or answer.headers.get("Location", "").startswith("/sign-in")
            kept_out = signed_out or answer.status_code == 403 or "is not yours" in answer.text
            assert answer.status_code < 500, (method, path, name)
            assert kept_out != (name in listed.get(f"{method} {path}", ADMINS)), (method, path, name, answer.text)
            assert not signed_out or name not in KNOWN, (method, path, name)
    assert done(live.project) == []


def test_tracebacks_and_audit_data_are_for_admins(live, dana):
    rita = live.acting(user="rita")
    script(live.project, [call("find_order", order="A1"), call("find_order", order="Z0")], "Sorry.")
    run = ask(rita, "completed", conversation="c")
    places = [f"/api/v1/runs/{run['id']}{more}" for more in ("", "/log", "/events")]
    places += ["/api/v1/runs", "/api/v1/calls", f"/runs/{run['id']}"]
    for place in places:
        for hidden in ("db-7", "internal-41"):
            assert hidden in dana.get(place).text
            assert hidden not in rita.get(place).text
    assert try_tool(rita, "shop.find_order", order="Z0")["error"] is None
    assert ok(rita.get(f"/api/v1/calls/{run['calls'][0]['id']}"))["audit"] is None
    assert ok(rita.get("/api/v1/agents/support"))["instructions"] is None


def test_each_sees_their_own_runs_and_conversations(live, dana):
    clients = {
        "rita": live.acting(user="rita"),
        "omar": live.acting(user="omar"),
        "one token": live.acting(agent="support"),
        "another token": live.acting(agent="support"),
        "u1": live.acting(agent="support", user="u1"),
    }
    model = script(live.project, *["Hello."] * 5)
    runs = {name: ask(client, "completed", f"From {name}", conversation="same") for name, client in clients.items()}
    assert [len(request.messages) for request in model.requests] == [1] * 5
    for name, client in clients.items():
        for query in ("", "?agent=support&conversation=same"):
            assert [run["prompt"] for run in ok(client.get(f"/api/v1/runs{query}"))["items"]] == [f"From {name}"]
        for other, run in runs.items():
            assert client.get(f"/api/v1/runs/{run['id']}").status_code == (200 if other == name else 404)
    refused(clients["rita"].get("/api/v1/runs?user=omar"), 403)
    assert "From omar" not in clients["rita"].get("/agents/support?conversation=same").text
    assert len(ok(dana.get("/api/v1/runs"))["items"]) == 5
    ok(live.acting(agent="support", user="u1").get(f"/api/v1/runs/{runs['u1']['id']}"))


def test_a_token_cannot_choose_its_user_unless_it_was_made_to(live):
    def voucher(client, **body):
        script(live.project, call("send_voucher"), "Done.")
        return ask(client, "completed", **body)["calls"][0]["status"]

    plain, bound = live.acting(agent="support"), live.acting(agent="support", user="u1")
    for client in (plain, bound, live.acting(user="rita"), live.acting(user="dana")):
        assert "--any-user" in refused(
            client.post("/api/v1/agents/support/runs", json={"prompt": "x", "user": "u2"}), 403
        )
    assert voucher(plain) == "denied"
    assert [voucher(bound), voucher(bound, user="u1")] == ["ok", "ok"]
    backend = live.acting(agent="support", any_user=True)
    assert [voucher(backend, user="u1"), voucher(backend, user="u2"), voucher(backend)] == ["limited", "ok", "denied"]
    steered = {"prompt": "x", "state": {"verified": True}}
    refused(live.acting(user="rita").post("/api/v1/agents/support/runs", json=steered), 403)


def test_try_it_runs_at_the_users_tier(live):
    rita, edith = live.acting(user="rita"), live.acting(user="edith")
    assert "shop.add_note" not in [tool["name"] for tool in ok(rita.get("/api/v1/tools"))]
    refused(rita.get("/api/v1/tools/shop.add_note"), 404)
    assert try_tool(rita, "shop.add_note", text="x")["status"] == "denied"
    through = {"arguments": {"text": "x"}, "agent": "support"}
    assert ok(rita.post("/api/v1/tools/shop.add_note/calls", json=through))["status"] == "denied"
    refused(edith.post("/api/v1/tools/shop.add_note/calls", json=through), 403)
    live.accounts.change_user("edith", agents=["desktop"], by="test")
    for _ in range(2):
        once = edith.post(
            "/api/v1/tools/shop.add_note/calls", json={"arguments": {"text": "y"}}, headers={"Idempotency-Key": "k"}
        )
        assert ok(once)["user"] == "edith"
    assert done(live.project) == ["note y"]
