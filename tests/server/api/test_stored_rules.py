"""Stored rules have ids, and add up."""

from sayso.runtime.changes import RuleChange
from tests.server.kit import ok, refused, try_tool

RULES = "/api/v1/policy/rules"
NOTE = {"source": "shop", "operation": "add_note"}
LIMIT = NOTE | {"limits": [{"max": 2, "per": "1d"}]}
DENIAL = NOTE | {"deny_when": "args.text == 'no'"}


def stored(client):
    return {each["id"]: each for each in ok(client.get("/api/v1/policy"))["rules"] if each["stored"]}


def test_a_new_rule_adds_to_one_from_store_format_1(live, dana):
    live.app_state.runtime.admin.change(RuleChange("shop.add_note", LIMIT | {"match": "exact"}), by="test")
    added = ok(dana.post(RULES, json=DENIAL), 201)["id"]
    assert set(stored(dana)) == {"shop.add_note", added}
    statuses = [try_tool(dana, "shop.add_note", text=text)["status"] for text in ("no", "a", "b", "c")]
    assert statuses == ["denied", "ok", "ok", "limited"]
    assert "already" in refused(dana.post(RULES, json=DENIAL), 409)
    assert added in refused(dana.put(RULES, json=DENIAL), 409)

    replay = ok(dana.post("/api/v1/policy/replay", json={"unset": ["shop.add_note"]}))
    assert [(each["before"], each["after"]) for each in replay["changes"]] == [("limit", "allow")]
    refused(dana.post("/api/v1/policy/replay", json={"unset": ["shop.refund"]}), 404)  # that one is in sayso.toml
    ok(dana.delete(f"{RULES}/{added}"))
    assert stored(dana)["shop.add_note"]["rule"]["limits"] == LIMIT["limits"]


def test_a_stale_change_or_removal_of_a_rule_is_refused(dana):
    rule_id = ok(dana.post(RULES, json=LIMIT))["id"]
    read = {"If-Match": stored(dana)[rule_id]["version"]}
    ok(dana.put(RULES, params={"id": rule_id}, json=LIMIT | DENIAL, headers=read))
    refused(dana.put(RULES, params={"id": rule_id}, json=LIMIT, headers=read), 412)
    refused(dana.delete(f"{RULES}/{rule_id}", headers=read), 412)
    refused(dana.put(RULES, params={"id": rule_id}, json=LIMIT | {"operation": "refund"}), 404)
    assert stored(dana)[rule_id]["rule"]["deny_when"] == DENIAL["deny_when"]
    ok(dana.delete(f"{RULES}/shop.add_note"))
    refused(dana.put(RULES, params={"id": rule_id}, json=LIMIT), 404)


def test_a_new_rule_that_says_nothing_is_refused(live, dana):
    rule = {"source": "shop", "operation": "add_note"}
    assert "says nothing" in refused(dana.post(RULES, json=rule), 422)
    assert live.project.runtime.admin.stored_rules() == {}
    ok(dana.post(RULES, json=rule | {"requires_approval": False}))


def test_saving_a_removed_rule_does_not_suggest_another(dana):
    rule = {"source": "shop", "operation": "add_note"}
    kept, gone = (ok(dana.post(RULES, json=rule | {"deny_when": each}))["id"] for each in ("true", "false"))
    ok(dana.delete(f"{RULES}/{gone}"))
    said = refused(dana.put(RULES, params={"id": gone}, json=rule), 404)
    assert ("removed" in said, kept in said) == (True, False)
