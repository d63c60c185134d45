"""No write undoes one that its author has not seen, and none stores what was only shown in its place."""

from tests.kit import stored_secrets
from tests.server.kit import PASSWORD, ok, refused, sign_in

REFUND = "/api/v1/tools/shop.refund/settings"


def based_on(thing):
    return {"If-Match": f'"{thing["version"]}"'}


def settings_of(client, address=REFUND, **level):
    return {each["key"]: each for each in ok(client.get(address, params=level))}


def test_a_user(live, dana):
    read = ok(dana.patch("/api/v1/users/omar", json={"admin": True}))
    assert read in ok(dana.get("/api/v1/users"))
    live.accounts.change_user("omar", admin=False, by="test")
    stale = {"admin": True, "password": "a new password"}
    assert "Someone changed" in refused(dana.patch("/api/v1/users/omar", json=stale, headers=based_on(read)), 412)
    refused(dana.delete("/api/v1/users/omar", headers=based_on(read)), 412)
    read = ok(dana.get("/api/v1/users/omar"))
    assert not ok(dana.patch("/api/v1/users/omar", json={"password": PASSWORD}, headers=based_on(read)))["admin"]


def test_an_agent(live, dana):
    read = ok(dana.post("/api/v1/agents", json={"name": "temp", "role": "operator", "owner": "care"}))
    changed = ok(dana.patch("/api/v1/agents/temp", json={"role": "reader"}, headers=based_on(read)))
    for method in ("PATCH", "PUT", "DELETE"):
        refused(dana.request(method, "/api/v1/agents/temp", json={"role": "operator"}, headers=based_on(read)), 412)
    assert (changed["owner"], live.project.agents["temp"].role) == ("care", "reader")
    assert ok(dana.patch("/api/v1/agents/temp", json={"owner": None}, headers=based_on(changed)))["owner"] is None


def test_settings(dana):
    read = settings_of(dana)["currency"]
    ok(dana.patch(REFUND, params={"agent": "support"}, json={"values": {"notify": False}}))
    ok(dana.patch(REFUND, json={"values": {"currency": "USD"}}, headers=based_on(read)))
    refused(dana.patch(REFUND, json={"values": {"currency": "NOK"}}, headers=based_on(read)), 412)
    refused(dana.delete(f"{REFUND}/currency", headers=based_on(read)), 412)
    assert settings_of(dana)["currency"]["value"] == "USD"
    ok(dana.patch(REFUND, json={"values": {"currency": None}}))
    assert settings_of(dana)["currency"]["level"] == "default"
    assert "cannot be empty" in refused(dana.patch(REFUND, json={"values": {"currency": None}}), 422)


def test_a_secret(live, dana):
    def put(value, headers):
        return dana.put("/api/v1/secrets/crm", json={"value": value}, headers=headers)

    ok(put("the first", {"If-None-Match": "*"}))
    assert "exists already" in refused(put("the second", {"If-None-Match": "*"}), 412)
    (read,) = ok(dana.get("/api/v1/secret-status"))
    ok(put("the third", based_on(read)))
    refused(put("the fourth", based_on(read)), 412)
    refused(dana.delete("/api/v1/secrets/crm", headers=based_on(read)), 412)
    assert stored_secrets(live.app_state.runtime) == {"crm": "the third"}


def test_the_mask_is_never_saved_over_a_value(live, dana):
    vouchers = "/api/v1/tools/shop.send_voucher/settings"
    ok(dana.patch(vouchers, json={"values": {"greeting": "Use code SPRING-77"}}))
    ok(dana.post("/api/v1/agents", json={"name": "temp", "instructions": "Offer SPRING-77."}))
    ok(dana.put("/api/v1/secrets/code", json={"value": "SPRING-77"}))
    shown, agent = settings_of(dana, vouchers)["greeting"]["value"], ok(dana.get("/api/v1/agents/temp"))
    for answer in (
        dana.patch(vouchers, json={"values": {"greeting": f"{shown}!"}}),
        dana.patch("/api/v1/agents/temp", json={"instructions": agent["instructions"] + " Be kind."}),
        dana.put("/api/v1/secrets/code", json={"value": "[secret]"}),
    ):
        assert "stands for a hidden value" in refused(answer, 422)
    ok(dana.patch("/api/v1/agents/temp", json={"description": "Never says [secret]."}))
    assert live.project.agents["temp"].instructions == "Offer SPRING-77."


def test_a_setting_names_those_whom_a_change_does_not_reach(live, dana):
    for level in ({}, {"agent": "support"}, {"agent": "analyst"}):
        ok(dana.patch(REFUND, params=level, json={"values": {"api_key": "the old key"}}))

    def overriding(**level):
        return [each["agent"] for each in settings_of(dana, **level)["api_key"]["overridden_for"]]

    assert overriding() == ["analyst", "support"]
    assert (overriding(owner="care"), overriding(agent="support")) == (["support"], [])
    assert "the agent support</a>" in dana.get("/tools/shop.refund").text


def test_an_agents_tools_have_its_own_settings(live, dana):
    for level, currency in (({}, "USD"), ({"agent": "support"}, "NOK")):
        ok(dana.patch(REFUND, params=level, json={"values": {"currency": currency}}))
    page = dana.get("/agents/support/tools").text
    assert "<b>NOK</b>" in page and "USD" not in page
    assert "<b>USD</b>" in dana.get("/agents/analyst/tools").text


def test_needed_secrets_are_listed_with_what_needs_them(start_server):
    live = start_server('[agents.own]\nmodel = "openai:gpt-mini"\napi_key = { secret = "model_key" }')
    admin = live.project.runtime.admin
    admin.set_setting("shop.refund", "api_key", {"secret": "payments"}, agent="support")
    admin.set_secret("model_key", "a key for the model")
    found = ok(live.acting(user="dana").get("/api/v1/secret-status"))
    assert [(each["name"], bool(each["version"]), each["used_by"]) for each in found] == [
        ("payments", False, ["the setting api_key of shop, for the agent support"]),
        ("model_key", True, ["agents.own.api_key in sayso.toml"]),
    ]


def test_a_new_password_ends_a_lockout(live, dana):
    client = live.client()
    statuses = [client.post("/sign-in", data={"name": "omar", "password": "wrong"}).status_code for _ in range(6)]
    assert statuses[-1] == 429
    ok(dana.patch("/api/v1/users/omar", json={"password": "a new password"}))
    sign_in(client, "omar", "a new password")
