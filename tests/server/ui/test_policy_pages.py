"""What the Policy and Tools pages say of rules and sources."""

import asyncio
import threading

import pytest

from sayso import Rule
from sayso.runtime.changes import RuleChange
from sayso.server.ui.filters import breakable
from sayso.services.replay import CHANGES_SHOWN
from tests.server.demo import DOWN
from tests.server.kit import CRM, eventually, ok, refused


class Hanging:
    """A source that lists no tools until it is let go."""

    name = "slow"

    def __init__(self):
        self.go, self.asked = threading.Event(), 0

    async def operations(self, reveal):
        self.asked += 1
        await asyncio.to_thread(self.go.wait, 60)
        return ()

    async def aclose(self):
        self.go.set()


def break_rules(runtime):
    """Stores two rules that were written for arguments that the tools no longer have."""
    for operation in ("add_note", "find_order"):
        rule = {"source": "shop", "operation": operation, "deny_when": "args.gone == 1"}
        runtime.admin.change(RuleChange(f"shop.{operation}", rule))


def test_a_replay_shows_only_what_the_change_does(live, dana):
    runtime = live.project.runtime
    for order in ("A1", "B2"):
        runtime.call("shop.find_order", {"order": order}, user="kwame")
    runtime.call("shop.add_note", {"text": "Hi"}, role="editor")
    runtime.admin.set_rule(Rule(source="shop", operation="add_note", requires_approval=True))
    rule = {"source": "shop", "operation": "find_order", "deny_when": "args.order == 'B2'"}
    replay = ok(dana.post("/api/v1/policy/replay", json={"set": [rule]}))
    (change,) = replay["changes"]
    assert (replay["summary"], change["user"]) == ("Of 3 calls, 1 would be denied.", "kwame")
    page = dana.post("/policy/replay", json=rule).text
    assert "B2" in page and "kwame" in page and "<time" in page and "Only the latest" not in page


def test_a_replay_says_when_its_list_is_cut(live, dana):
    for _ in range(CHANGES_SHOWN + 1):
        live.project.runtime.call("shop.find_order", {"order": "A1"})
    page = dana.post("/policy/replay", json={"source": "shop", "operation": "find_order", "tier_grants": []}).text
    assert f"Only the latest {CHANGES_SHOWN} of these {CHANGES_SHOWN + 1} calls" in page


def test_broken_rules_look_broken_and_block_no_other_change(live, dana):
    break_rules(live.project.runtime)
    live.project.runtime.admin.set_rule(Rule(source="shop", operation="find_*", requires_approval=True))
    faults = {each["label"] for each in ok(dana.get("/api/v1/policy"))["rules"] if each["fault"]}
    assert faults == {"shop.add_note", "shop.find_order"}
    assert dana.get("/policy").text.count("It denies every call.") == 2
    assert dana.get("/tools").text.partition("<table")[2].count(">broken rule<") == 2
    assert "args.gone" in dana.get("/tools/shop.add_note").text.partition("A broken rule denies every call.")[2]
    ok(dana.post("/api/v1/policy/replay", json={"unset": ["shop.add_note"]}))


def test_one_of_two_broken_rules_is_removed(live, dana):
    break_rules(runtime := live.project.runtime)
    ok(dana.delete("/api/v1/policy/rules/shop.add_note"))
    assert [each["label"] for each in ok(dana.get("/api/v1/policy"))["rules"] if each["fault"]] == ["shop.find_order"]
    assert runtime.call("shop.add_note", {"text": "Hi"}, role="editor").status == "ok"
    assert runtime.call("shop.find_order", {"order": "A1"}).status == "denied"


def test_a_rules_page_says_the_other_rules_limits_in_words(live, dana):
    live.project.runtime.admin.add_rule(Rule(source="shop", operation="add_note", limits=[{"max": 1200, "per": "1d"}]))
    assert "<dd>1,200 calls per 1d for each agent</dd>" in dana.get("/policy/rule?tool=shop.add_note").text


def test_a_name_wraps_between_its_words_and_stays_text():
    assert breakable("crm.<b>__get") == "crm.<wbr>&lt;b&gt;__<wbr>get"


def test_the_rules_of_a_source_that_is_down_are_not_said_to_match_nothing(start_server):
    live = start_server(DOWN + '[[rules]]\nsource = "billing"\noperation = "get_*"\nseverity = "read-only"\n')
    dana = live.acting(user="dana")
    page = eventually(lambda: "is down" in (text := dana.get("/policy").text) and text)
    assert "source not reached" in page and "matches no tool" not in page


def test_a_switched_off_tool_is_not_shown_as_allowed(live, dana):
    live.project.runtime.admin.switch("desktop", "shop.add_note", False)
    page = dana.get("/agents/desktop/tools").text
    assert page.count(">allowed<") == 1
    assert ">switched off<" in page.partition('aria-label="shop.add_note"')[2].partition("</tr>")[0]


@pytest.mark.parametrize("address", ["/tools", "/policy", "/sources/slow", "/agents/support/tools", "/policy/rule"])
def test_a_page_does_not_wait_for_a_source_that_hangs(live, dana, monkeypatch, address):
    monkeypatch.setattr("sayso.server.ui.rendering.SOURCE_WAIT", 0.2)
    live.project.runtime.catalog.add([source := Hanging()])
    try:
        assert dana.get(address).status_code == dana.get("/tools/shop.refund").status_code == 200
        assert ">connecting<" in dana.get("/tools").text and source.asked == 1
    finally:
        source.go.set()
    eventually(lambda: ">connecting<" not in dana.get("/tools").text)


def test_tools_are_classified_all_or_none(start_server):
    dana = start_server(CRM).acting(user="dana")

    def classify(**severities):
        return dana.post("/api/v1/sources/crm/classify", json={"severities": severities})

    def severities():
        return [tool["severity"] for tool in ok(dana.get("/api/v1/tools")) if tool["source"] == "crm"]

    refused(classify(get_contact="read-only", gone="read-only"), 404)
    ok(classify(merge_contacts="destructive"))
    assert "destructive already" in refused(classify(get_contact="read-only", merge_contacts="read-only"), 409)
    assert severities() == [None, "destructive"]
