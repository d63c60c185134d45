"""An action that is sent again with its key is carried out once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso.core.values import now
from sayso.services import idempotency, users
from sayso.store.audit import erasure
from sayso.store.repositories.user_cache import RESPONSES
from tests.server.kit import PASSWORD, done, eventually, ok, reaches, refused, try_tool

KEY = {"Idempotency-Key": "one"}
BO = {"name": "bo", "password": PASSWORD}


def test_every_action_documents_the_key(live):
    for path, methods in ok(live.client().get("/openapi.json"))["paths"].items():
        for method, operation in methods.items():
            headers = [each["name"] for each in operation.get("parameters", ()) if each["in"] == "header"]
            assert headers.count("idempotency-key") == (method != "get"), (method, path)


def test_repeats_get_the_first_answer_from_any_server(start_server):
    one, other = (start_server().acting(user="dana") for _ in range(2))
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda client: client.post("/api/v1/users", json=BO, headers=KEY), [one, other] * 2))
    assert [ok(answer, 201)["name"] for answer in answers] == ["bo"] * 4
    assert sum("Idempotent-Replayed" in answer.headers for answer in answers) == 3
    assert "another body" in refused(one.post("/api/v1/users", json=BO | {"admin": True}, headers=KEY), 409)

    ok(one.delete("/api/v1/users/bo", headers=KEY), 204)
    ok(one.post("/api/v1/users", json=BO))
    ok(other.delete("/api/v1/users/bo", headers=KEY), 204)
    assert "bo" in [user["name"] for user in ok(one.get("/api/v1/users"))]


def test_a_key_is_its_callers_own_and_a_refusal_frees_it(live, dana):
    pending = try_tool(live.acting(user="omar"), "shop.refund", order="A1", cents=1)
    approve = f"/api/v1/calls/{pending['id']}/approve"
    refused(dana.post(approve, json={"arguments": {"order": "A1"}}, headers=KEY), 422)
    assert ok(dana.post(approve, headers=KEY)) == ok(dana.post(approve, headers=KEY))
    refused(live.acting(user="omar").post(approve, headers=KEY), 409)
    assert eventually(lambda: done(live.project)) == ["refund A1 1 other"]


@pytest.mark.parametrize("by_age", [False, True])
def test_an_erasure_removes_the_answers_that_quote_its_runs(live, dana, by_age):
    pending = try_tool(live.acting(user="omar"), "shop.refund", order="A1", cents=1)
    denial = {"add": [{"source": "shop", "operation": "refund", "deny_when": "true"}]}
    quoting = {f"/api/v1/calls/{pending['id']}/reject": {}, "/api/v1/policy/replay": denial}
    for address, body in quoting.items():
        assert "A1" in dana.post(address, json=body, headers=KEY).text
    ok(dana.post("/api/v1/users", json=BO, headers=KEY), 201)
    reaches(dana, pending["run_id"], "failed")
    if by_age:
        erasure.apply_retention(live.app_state.store, now() + 1)
    else:
        live.project.runtime.erase("omar")
    for address, body in quoting.items():
        assert "no longer kept" in refused(dana.post(address, json=body, headers=KEY), 409)
    ok(dana.post("/api/v1/users", json=BO, headers=KEY), 201)


def test_a_repeat_is_known_after_the_stores_key_is_rotated(live, dana):
    def send():
        return ok(dana.post("/api/v1/tools/shop.add_note/calls", json={"arguments": {"text": "Hi"}}, headers=KEY))

    first = send()
    live.app_state.store.rotate_key("test")
    assert send() == first


def test_a_tokens_bearer_is_not_kept_for_a_repeat(live, dana):
    body = {"name": "scraper", "metrics": True}
    ok(dana.post("/api/v1/tokens", json=body, headers=KEY), 201)
    assert "never shown again" in refused(dana.post("/api/v1/tokens", json=body, headers=KEY), 409)
    store = live.app_state.store
    assert store.db.read(lambda sql: RESPONSES.get_all(sql, store.key(sql))) == {}


def test_a_repeat_never_overtakes_a_first_request_that_hangs(live, dana, monkeypatch):
    begun, release, add_user = threading.Event(), threading.Event(), users.add

    def slowly(*args, **keys):
        begun.set()
        release.wait(20)
        return add_user(*args, **keys)

    monkeypatch.setattr(users, "add", slowly)
    monkeypatch.setattr(idempotency, "FIRST_REQUEST_WAIT_MS", 0)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(dana.post, "/api/v1/users", json=BO, headers=KEY)
        begun.wait(20)
        assert "has not finished" in refused(dana.post("/api/v1/users", json=BO, headers=KEY), 409)
        release.set()
    ok(first.result(), 201)
