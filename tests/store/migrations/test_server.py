"""Every kind of record that a server of the first release wrote still has its effect after the migration.

`released_server.py` made the store.
"""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from sayso.store import Store
from sayso.store.audit.verify import verify
from sayso.store.repositories import pins, tokens, user_cache, users
from sayso.store.repositories.cache import Namespace
from tests.server.kit import USERS, eventually, ok, sign_in
from tests.server.live import serving
from tests.store.migrations.kit import restore
from tests.store.migrations.released_server import FILE, KEY, RANDOM, START, a2a, a2a_send, project_with_webhook


def released_records(kind):
    """The names of the fixture's records of a kind, each with its value."""
    Path("released.db").write_bytes(gzip.decompress(FILE.read_bytes()))
    with closing(sqlite3.connect("released.db")) as released:
        return dict(released.execute("SELECT name, value FROM records WHERE kind = ?", (kind,)))


@pytest.fixture
def upgraded(location, tmp_path, monkeypatch):
    """The project and what its webhook was sent. An auditor, who has no key, was the first to open the store."""
    restore(FILE, location, monkeypatch)
    with closing(Store.at(location)) as keyless:
        assert verify(keyless, KEY.public).problems == []
    monkeypatch.setenv("SAYSO_KEY", KEY.text)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with project_with_webhook(tmp_path / "shop", location) as (project, seen):
        yield project, seen
        project.runtime.store.seal()
        assert verify(project.runtime.store).problems == []


def test_people_and_programs_go_on_where_they_were(upgraded):
    project, seen = upgraded
    store = project.runtime.store
    by_name = {token.name: token for token in store.read(tokens.list_all)}
    assert [each.user for each in store.read(users.list_all)] == sorted(USERS, key=lambda user: user.name)
    assert {name: (each.scope, each.agent, each.user, each.any_user) for name, each in by_name.items()} == {
        "app": ("agent", "support", "u1", False),
        "back end": ("agent", "support", None, True),
        "expired": ("metrics", None, None, False),
        "omar's": ("user", None, "omar", False),
    }
    assert (by_name["omar's"].expires_at - by_name["omar's"].created_at).total_seconds() == pytest.approx(30 * 86400)
    with serving(project) as live:
        client = {
            name: live.client(f"sayso_{each.id.removeprefix('token_')}_{RANDOM}") for name, each in by_name.items()
        }
        assert client["expired"].get("/metrics").status_code == 401
        assert ok(client["omar's"].get("/api/v1/me"))["user"]["name"] == "omar"
        (cookie_name,) = sign_in(live.client(), "rita").cookies
        (dana := live.client()).cookies.set(cookie_name, RANDOM)
        assert ok(dana.get("/api/v1/log/verification"))["ok"] is True

        app, runs = client["app"], project.runtime.runs()
        other_body = START | {"json": {"prompt": "Goodbye"}}
        assert app.post("/api/v1/agents/support/runs", **other_body).status_code == 409
        assert ok(app.post("/api/v1/agents/support/runs", **START))["output"] == "Hi"
        assert len(a2a(app, "ListTasks")["tasks"]) == 2
        (answered,) = a2a(app, "ListTasks", contextId="first")["tasks"]
        assert a2a_send(app, "The red one", taskId=answered["id"])["id"] == answered["id"]
        assert project.runtime.runs() == runs

        eventually(lambda: seen)
        project.runtime.call("shop.refund", {"order": "A1", "cents": 1}, role="operator", user="later")
        eventually(lambda: "later" in dict(seen))
    assert "delivered" not in dict(seen)
    assert released_records("webhook")[dict(seen)["refused"]] == "1"


def test_erasing_a_user_reaches_the_new_tables(upgraded):
    runtime = upgraded[0].runtime
    query = "SELECT (SELECT count(*) FROM a2a_tasks), (SELECT count(*) FROM cache WHERE encrypted IS NOT NULL)"
    assert runtime.store.read(lambda tx: tuple(tx.execute(query).fetchall()[0])) == (2, 1)
    runtime.erase("u1", owner="care")
    assert runtime.store.read(lambda tx: tuple(tx.execute(query).fetchall()[0])) == (0, 0)


def test_configuration_and_the_cache_are_kept_through_a_rotation(upgraded, monkeypatch):
    project, _ = upgraded
    runtime, store = project.runtime, project.runtime.store
    monkeypatch.setenv("SAYSO_NEW_KEY", type(KEY)().text)
    monkeypatch.setenv("SAYSO_KEY", store.rotate_key("dana").text)

    (code,), (result,) = released_records("setup"), released_records("cache")
    assert store.read(lambda tx: Namespace("setup", bool).get(tx, code)) is True
    assert store.read(lambda tx: user_cache.RESULTS.get(tx, store.key(tx), result))["content"] == 11.5

    assert runtime.call("shop.add_note", {"text": "no"}, role="editor").status == "denied"
    refund = runtime.calls(user="delivered")[0]
    runtime.approve(refund.id, by="dana")
    assert runtime.resume(refund.run_id).output == "Refunded 1.00 NOK on order A1."
    assert "stored" in project.agents
    with serving(project) as live:
        tools = ok(live.acting(user="dana").get("/api/v1/agents/desktop/tools"))
    assert {each["tool"]["name"]: each["on"] for each in tools}["shop.find_order"] is False
    assert [each.source for each in store.read(pins.read_all)] == ["crm"]
