"""Agents, settings, policy and the worklog through the API."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from sayso.core.threads import block
from sayso.server.api.log import cell
from sayso.store.audit.export import public_keys, verify_export
from sayso.testing import call
from tests.kit import whole_log
from tests.server.kit import CRM, ask, eventually, mark_untrusted, ok, refused, script, try_tool

PAYMENTS = "/api/v1/tools/shop.refund/settings"


def tools_of(client, agent):
    return {each["tool"]["name"]: each for each in ok(client.get(f"/api/v1/agents/{agent}/tools"))}


def test_a_switch_overrides_the_file_until_it_is_set_back(live, dana):
    def switch(tool, on):
        ok(dana.put(f"/api/v1/agents/analyst/tools/{tool}", json={"on": on}))
        return tools_of(dana, "analyst")[tool]

    assert switch("shop.find_order", False).items() >= {"on": False, "overridden": True}.items()
    assert switch("basics.ask_user", True).items() >= {"on": True, "overridden": True}.items()
    verdict = switch("shop.refund", True)["verdict"]
    assert (verdict["effect"], "not to reader" in verdict["reason"]) == ("deny", True)
    model = script(live.project, "Hello.", agent="analyst")
    ask(dana, "completed", agent="analyst")
    assert {tool.name for tool in model.requests[0].tools} == {"find_supplier", "calculate", "ask_user"}
    assert not switch("shop.find_order", True)["overridden"]
    assert "shop.find_order" not in block(live.project.runtime.catalog.config()).switches["analyst"]
    assert tools_of(dana, "support")["shop.refund"]["verdict"]["effect"] == "ask"
    assert "sayso.toml" in refused(dana.put("/api/v1/agents/analyst", json={"role": "operator"}), 409)
    refused(dana.delete("/api/v1/agents/analyst"), 409)


def test_a_removed_agent_leaves_nothing_to_the_next_of_its_name(live, dana):
    new = {"name": "helper", "model": "openai:small", "role": "editor"}
    ok(dana.post("/api/v1/agents", json=new), 201)
    refused(dana.post("/api/v1/agents", json=new), 409)
    assert ok(dana.put("/api/v1/agents/helper", json={"tier_ceiling": "reader"}))["tier_ceiling"] == "reader"
    ok(dana.put("/api/v1/agents/helper/tools/shop.send_voucher", json={"on": True}))
    vouchers = "/api/v1/tools/shop.send_voucher/settings?agent=helper"
    ok(dana.patch(vouchers, json={"values": {"greeting": "Hi"}}))
    ok(dana.patch("/api/v1/users/edith", json={"agents": ["helper"]}))
    token = live.acting(agent="helper")
    ok(dana.delete("/api/v1/agents/helper"))
    ok(dana.post("/api/v1/agents", json=new), 201)
    assert not any(tool["on"] for tool in tools_of(dana, "helper").values())
    assert ok(dana.get(vouchers))[0]["level"] == "default"
    refused(token.get("/api/v1/agents/helper"), 401)
    refused(live.acting(user="edith").get("/api/v1/agents/helper"), 403)


def test_an_agent_made_over_http_reaches_no_file_address_or_variable(live, dana):
    for key in ("base_url", "api_key", "headers", "tools", "shields", "model_options", "sources"):
        assert f"no key '{key}'" in refused(dana.post("/api/v1/agents", json={"name": "x", key: {"env": "A"}}), 422)
    for model in ("local:weights.gguf", "local:owner/repository", " LOCAL:x", "plugin:x", "gemini:../x", "openai:a?b"):
        assert "sayso.toml" in refused(dana.post("/api/v1/agents", json={"name": "x", "model": model}), 403)
    ok(dana.post("/api/v1/agents", json={"name": "x", "model": "local:granite-350m"}), 201)
    live.project.agents.save("own", {"model": "openai-chat:a", "base_url": live.url, "api_key": "a-literal-key"})
    refused(dana.put("/api/v1/agents/own", json={"model": "anthropic:a"}), 403)
    refused(dana.put("/api/v1/agents/own", json={}), 403)
    assert "literal" not in dana.put("/api/v1/agents/own", json={"model": "openai-chat:b"}).text
    assert live.project.agents["own"].base_url == live.url


def test_settings_show_their_level_and_never_a_secret(live, dana):
    def settings(query=""):
        return {each["key"]: (each["value"], each["level"]) for each in ok(dana.get(PAYMENTS + query))}

    ok(dana.patch(PAYMENTS, json={"values": {"api_key": "key-of-everyone", "currency": "USD"}}))
    ok(dana.patch(f"{PAYMENTS}?owner=care", json={"values": {"notify": False}}))
    refused(dana.patch(f"{PAYMENTS}?agent=support", json={"values": {"notify": True, "currency": "GBP"}}), 422)
    ok(dana.patch(f"{PAYMENTS}?agent=support", json={"values": {"currency": "NOK"}}))
    assert settings("?agent=support") == {
        "api_key": (None, "global"),
        "endpoint": ("https://pay.example.com", "default"),
        "currency": ("NOK", "agent"),
        "notify": (False, "owner"),
    }
    ok(dana.delete(f"{PAYMENTS}/currency?agent=support"))
    assert settings("?agent=support")["currency"] == ("USD", "global")
    ok(dana.put("/api/v1/secrets/crm", json={"value": "key-of-the-crm"}))
    assert ok(dana.get("/api/v1/secrets")) == ["crm"]
    pages = ("/tools/shop.refund", "/agents/support/settings", "/secrets", "/api/v1/log/changes", PAYMENTS)
    assert "key-of" not in "".join(dana.get(page).text for page in pages) + whole_log(live.project.runtime)
    ok(dana.delete("/api/v1/secrets/crm"))
    assert ok(dana.get("/api/v1/log/changes"))["items"][0].items() >= {"by": "dana", "removed": True}.items()


def test_no_setting_sends_a_secret_elsewhere_or_opens_a_file(live, dana):
    def change(query="", tool="shop.refund", **values):
        return dana.patch(f"/api/v1/tools/{tool}/settings{query}", json={"values": values})

    for reference in ({"env": "HOME"}, {"secret": "crm"}):
        refused(change(api_key=reference), 403)
        refused(change(endpoint=reference), 403)
    for tool, key in (
        ("basics.read_file", "root"),
        ("basics.read_url", "allow_hosts"),
        ("shop.send_voucher", "template"),
    ):
        assert "sayso settings set" in refused(change(tool=tool, **{key: "x"}), 403)
        refused(dana.delete(f"/api/v1/tools/{tool}/settings/{key}"), 403)

    other = "https://other.test"
    ok(change(endpoint="https://pay.test"))
    ok(change(api_key="the-real-key"))
    for query in ("", "?agent=support", "?owner=care"):
        assert "enter that secret again" in refused(change(query, endpoint=other), 403)
    ok(change("?agent=support", api_key="a-dummy-key"))
    assert "enter that secret again" in refused(change("?agent=support", endpoint=other, api_key=None), 403)
    ok(change("?agent=support", endpoint=other, api_key="a-dummy-key"))
    assert "Reset Endpoint first" in refused(dana.delete(f"{PAYMENTS}/api_key?agent=support"), 403)
    assert "another owner or agent" in refused(change(endpoint=other, api_key="a-dummy-key"), 403)
    ok(dana.delete(f"{PAYMENTS}/endpoint?agent=support"))
    ok(dana.delete(f"{PAYMENTS}/api_key?agent=support"))

    live.project.runtime.set_setting("shop.refund", "api_key", {"env": "HOME"})
    refused(change(endpoint=other), 403)


def test_a_rule_is_replayed_before_it_is_saved(live, dana):
    for text in ("short", "a much longer note"):
        try_tool(dana, "shop.add_note", text=text)
    rule = {"source": "shop", "operation": "add_*", "deny_when": "size(args.text) > 9"}
    replay = ok(dana.post("/api/v1/policy/replay", json={"set": [rule]}))
    assert replay["summary"] == "Of 2 calls, 1 would be denied."
    assert try_tool(dana, "shop.add_note", text="still allowed")["status"] == "ok"
    ok(dana.put("/api/v1/policy/rules", json=rule))
    assert try_tool(dana, "shop.add_note", text="no longer allowed")["status"] == "denied"
    assert ok(dana.post("/api/v1/policy/replay", json={"unset": ["shop.add_*"]}))["counts"]["allow"] == 3
    for wrong, said in (
        ({"deny_when": "args.txt == 1"}, "text"),
        ({"source": "shp"}, "Did you mean 'shop'"),
        ({"severity": "destructive", "tier_grants": ["reader"]}, "cannot be granted"),
        ({"limits": [{"max": 1}]}, "per"),
    ):
        assert said in refused(dana.put("/api/v1/policy/rules", json=rule | wrong), 422)
        assert said in refused(dana.post("/api/v1/policy/replay", json={"set": [rule | wrong]}), 422)
    assert "sayso.toml" in refused(dana.delete("/api/v1/policy/rules/shop.refund"), 404)
    ok(dana.delete("/api/v1/policy/rules/shop.add_*"))
    assert not any(each["stored"] for each in ok(dana.get("/api/v1/policy"))["rules"])


@pytest.mark.slow
def test_a_changed_remote_tool_is_held_until_its_diff_is_accepted(start_server):
    live = start_server(CRM)
    dana = live.acting(user="dana")
    ok(dana.put("/api/v1/policy/rules", json={"source": "crm", "operation": "get_*", "severity": "read-only"}))
    stale = ok(dana.get("/api/v1/sources/crm/changes"))
    (live.project.folder / "changed").touch()
    block(live.project.runtime.catalog.sources["crm"].aclose())
    assert try_tool(dana, "crm.get_contact", email="a")["status"] == "denied"
    assert "send their details" in dana.get("/sources/crm").text
    for digest in (stale["digest"], ""):
        refused(dana.post("/api/v1/sources/crm/accept", json={"digest": digest}), 409)
    ok(dana.post("/api/v1/sources/crm/accept", json={"digest": ok(dana.get("/api/v1/sources/crm/changes"))["digest"]}))
    assert try_tool(dana, "crm.get_contact", email="a")["status"] == "ok"


def test_exports_verify_until_the_log_is_tampered_with(live, dana):
    script(live.project, [call("=HYPERLINK(1)"), call("add_note", text='a,"b"\r\nč')], "Done.")
    ask(live.acting(agent="support", user="@sum"), "completed")
    note, formula = csv.DictReader(io.StringIO(dana.get("/api/v1/log/export.csv").content.decode("utf-8-sig")))
    assert (formula["tool"], formula["user"], note["content"]) == ("'=HYPERLINK(1)", "'@sum", 'Noted: a,"b"\r\nč')
    assert len(dana.get("/api/v1/log/export.csv?status=invalid").text.splitlines()) == 2
    store = live.app_state.store
    assert verify_export(dana.get("/api/v1/log/export.jsonl").text.split("\n"), public_keys(store)).ok

    def verified():
        ok(dana.post("/api/v1/log/verification"))
        return eventually(lambda: not (found := ok(dana.get("/api/v1/log/verification")))["running"] and found)["ok"]

    assert "not been verified" in dana.get("/worklog").text
    assert verified()
    store.db.write(lambda sql: sql.execute("UPDATE events SET data = replace(data, 'Done.', 'Gone.')"))
    assert not verified()
    assert "has changed content" in dana.get("/worklog").text
    assert "does not verify" in refused(dana.get("/api/v1/log/export.jsonl"), 409)


@given(st.text("=+-@\t\r\n a1\uff1d", max_size=5))
def test_no_cell_starts_a_formula(text):
    assert cell(text).lstrip()[:1] not in set("=+-@\uff1d")
    assert cell(text).removeprefix("'") == text


def test_the_overview_and_the_metrics_count_what_happened(live, dana):
    turn = [call("find_order", order=order) for order in ("A1", "A2", "A3", "Z0")]
    script(live.project, [*turn, call("refund", order="A1", cents=60000)], call("refund", order="A1", cents=1))
    ask(dana, "paused")
    for _ in ("before sealing", "after"):
        overview = ok(dana.get("/api/v1/overview?period=7d"))
        assert overview["calls"] == {"ok": 3, "failed": 1, "denied": 1, "pending": 1}
        assert sum(bucket["tokens"]["input_tokens"] for bucket in overview["buckets"]) == 20
        assert [(tool["tool"], tool["error_rate"]) for tool in overview["tools"]] == [
            ("shop.find_order", 0.25),
            ("shop.refund", None),
        ]
        families = text_string_to_metric_families(live.acting(metrics=True).get("/metrics").text)
        samples = {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}
        assert samples["sayso_calls_total", "ok", "shop.find_order"] == 3
        assert samples["sayso_tokens_total", "output", "support"] == 10
        assert samples["sayso_waiting_calls", "pending"] == 1
        live.app_state.store.seal()


def test_an_admin_sees_and_resets_a_tokens_taint(live, dana):
    token, _ = live.accounts.create_token("editor", agent="desktop", by="test")
    mark_untrusted(live.project.runtime, token, "the result of basics.read_url")
    assert ok(dana.get("/api/v1/tokens"))[0]["untrusted"] == "the result of basics.read_url"
    assert "Reset mark" in dana.get("/tokens").text
    ok(dana.delete(f"/api/v1/tokens/{token.id}/mark"))
    assert "Reset mark" not in dana.get("/tokens").text
