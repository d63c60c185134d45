"""What the API does with a restored store, and with a damaged run."""

import pytest

from sayso.testing import call
from tests.server.kit import ask, ok, refused, script

RESTORE = "/api/v1/log/restore"


def execute(live, statement, *values):
    live.project.runtime.store.db.write(lambda sql: sql.execute(statement, values) and None)


def test_an_admin_acknowledges_a_loss_on_record(live, dana):
    token, omar = live.acting(agent="support", user="u1"), live.acting(user="omar")
    script(live.project, "Hello", "Hello again")
    assert ok(dana.get(RESTORE)) == {"loss": None}
    refused(dana.post(f"{RESTORE}/acknowledge", json={}), 409)
    run = ask(token, "completed")["id"]
    for table, column in (("events", "run"), ("runs", "id")):
        execute(live, f"DELETE FROM {table} WHERE {column} = ?", run)
    assert run in ok(dana.get(RESTORE))["loss"]
    refused(token.post("/api/v1/agents/support/runs", json={"prompt": "Hi"}), 503)
    for client in (omar, token):
        refused(client.get(RESTORE), 403)
        refused(client.post(f"{RESTORE}/acknowledge", json={}), 403)
    ok(dana.post(f"{RESTORE}/acknowledge", json={}))
    change = ok(dana.get("/api/v1/log/changes"))["items"][0]
    assert (change["what"], change["by"], ask(token, "completed")["output"]) == ("restore", "dana", "Hello again")


def test_nothing_is_approved_while_the_store_is_held(live, dana):
    script(live.project, call("refund", order="A1", cents=9000), "Hello")
    address, lost = f"/api/v1/calls/{ask(dana, 'paused')['pending'][0]['id']}", ask(dana, "completed")["id"]
    for table, column in (("events", "run"), ("runs", "id")):
        execute(live, f"DELETE FROM {table} WHERE {column} = ?", lost)
    assert "restored" in refused(dana.post(f"{address}/approve", json={}), 403)
    assert ok(dana.get(address))["status"] == "pending"
    assert ok(dana.post(f"{address}/reject", json={}))["status"] == "rejected"


@pytest.mark.parametrize(("kind", "seen_by_user"), [("requested", [True, False]), ("run_started", [False])])
def test_a_damaged_run_fails_no_listing(live, dana, kind, seen_by_user):
    token = live.acting(agent="support", user="u1")
    script(live.project, call("refund", order="A1", cents=9000), call("refund", order="B2", cents=9000))
    intact, damaged = ask(token, "paused"), ask(token, "paused")
    execute(live, "UPDATE events SET data = '{' WHERE run = ? AND type = ?", damaged["id"], kind)
    for listing in ("runs", "calls"):
        assert [each["damaged"] for each in ok(dana.get(f"/api/v1/{listing}"))["items"]] == [True, False]
        assert [each["damaged"] for each in ok(token.get(f"/api/v1/{listing}"))["items"]] == seen_by_user
    assert [each["call"]["run_id"] for each in ok(dana.get("/api/v1/approvals"))["items"]] == [intact["id"]]
    assert any(each.get("damaged") for each in ok(dana.get(f"/api/v1/runs/{damaged['id']}/log")))
