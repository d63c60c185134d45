"""The UI in real Chromium, with a scripted model."""

import pytest
from playwright.sync_api import expect

from sayso import Rule
from sayso.testing import call
from tests.server.browser import PHONE, chromium, tab
from tests.server.kit import PASSWORD, Halting, done, eventually, ok, script, try_tool

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, live):
    with tab(browser, live.url, "dana") as opened:
        yield opened


def press(within, name):
    getattr(within, "page", within).wait_for_load_state()  # a page shows before its script has run
    within.get_by_role("button", name=name, exact=True).click()


def test_a_chat_streams_and_takes_an_edited_approval_in_place(page, live):
    live.project.agents["support"].model = model = Halting()
    page.goto("/agents/support")
    box = page.get_by_label("Message", exact=True)
    box.fill("<b>Hello</b>")
    box.press("Enter")
    eventually(lambda: page.wait_for_timeout(20) or live.app_state.streams)
    model.begin.set()
    expect(page.locator(".draft")).to_have_text("Half a")
    model.finish.set()
    expect(page.locator(".said")).to_have_text(["<b>Hello</b>", "Half a sentence."])
    expect(page.locator("#conversations")).to_contain_text("<b>Hello</b>")

    script(live.project, call("refund", order="A1", cents=9000), "Refunded less.")
    box.fill("Refund it")
    box.press("Enter")
    expect(page.locator(".decision")).to_contain_text("Refund 90.00 on order A1")
    page.reload()
    press(page, "Edit")
    page.get_by_label("cents").fill("60000")
    press(page, "Approve as edited")
    expect(page.get_by_role("alert")).to_contain_text("Policy denies")
    page.get_by_label("cents").fill("4000")
    page.get_by_label("reason", exact=False).first.select_option("late")
    press(page, "Approve as edited")
    expect(page.locator(".said").last).to_have_text("Refunded less.")
    expect(page.locator(".call")).to_contain_text("decided by dana")
    expect(page.locator("#badge")).to_be_empty()
    assert done(live.project) == ["refund A1 4000 late"]


def test_the_inbox_by_keyboard_and_an_edit_that_keeps_what_was_not_touched(page, live):
    omar, large = live.acting(user="omar"), 2**63 + 1
    page.goto("/approvals")
    expect(page.locator(".empty")).to_be_visible()
    closing = try_tool(omar, "shop.close_account", customer=large, farewell="\nBye\r\n")
    expect(page.locator(".decision")).to_have_count(1)
    page.get_by_role("button", name="Edit").focus()
    page.keyboard.press("Enter")
    press(page, "Add to tags")
    page.keyboard.type("old")
    page.get_by_label("notify").select_option("No")
    page.get_by_role("spinbutton").press("Enter")
    expect(page.locator(".closed h2")).to_have_text(f"Close the account of customer {large}")
    expect(page.locator(".closed .arguments")).to_contain_text('["old"]')
    live.project.runtime.approve(closing["id"], by="olga")  # under a separate approver, an edit needs someone else's
    assert eventually(lambda: done(live.project)) == [f"close {large} ['old'] '\\nBye\\r\\n' False"]

    asked = [
        try_tool(omar, "shop.refund", order="A1", cents=1),
        try_tool(omar, "basics.ask_user", question="Which?", choices=["Black", "Grey"]),
        try_tool(omar, "shop.book_courier", order="A1"),
    ]
    page.reload()
    press(page, "It happened")
    expect(page.locator(".decision")).to_have_count(2)
    page.get_by_label("Your answer").select_option("Grey")
    press(page, "Send")
    expect(page.locator(".decision")).to_have_count(1)
    press(page, "Reject")
    page.keyboard.type("Not ours\n")
    expect(page.locator(".closed")).to_have_count(3)

    def contents():
        return [ok(omar.get(f"/api/v1/calls/{each['id']}"))["content"] for each in asked]

    refund, answer, courier = eventually(lambda: all(found := contents()) and found)
    assert (refund.endswith("Not ours"), answer, "took effect" in courier) == (True, "Grey", True)


def test_a_rule_is_tried_replayed_saved_and_removed(page, live, dana):
    def stored():
        return [each["rule"] for each in ok(dana.get("/api/v1/policy"))["rules"] if each["stored"]]

    page.goto("/tools/shop.add_note")
    page.get_by_label("text").fill(" A longer note")
    press(page, "Call the tool")
    expect(page.locator("#tried .call")).to_contain_text("Noted:")
    page.get_by_role("link", name="Write a rule").click()
    page.get_by_label("Denied when").fill("size(args.txt) > 5")
    press(page, "Replay")
    expect(page.get_by_role("alert")).to_contain_text("txt")
    page.get_by_label("Denied when").fill("size(args.text) > 5")
    page.get_by_label("At most").fill("3")
    page.get_by_label("Per", exact=True).fill("1h")
    press(page, "Replay")
    expect(page.locator("#replay")).to_contain_text("Of 1 call, 1 would be denied.")
    assert (stored(), done(live.project)) == ([], ["note  A longer note"])
    press(page, "Save rule")
    page.get_by_role("link", name="Edit shop.add_note").click()
    assert stored()[0].items() >= {"deny_when": "size(args.text) > 5", "limits": [{"max": 3, "per": "1h"}]}.items()
    press(page, "Replay its removal")
    press(page, "Remove the rule")
    page.wait_for_url("**/policy")
    assert stored() == []

    limits = [{"max": 2.5, "per": 30, "sum": "args.cents", "by": "user"}]
    more = {"requires_approval": False, "idempotent": True, "after_untrusted": "ask", "timeout": 5, "limits": limits}
    more |= {"repeats": "hold", "errors": "uncertain"}
    live.project.runtime.admin.set_rule(Rule(source="shop", operation="refund", tier_grants=[], **more))
    before = stored()
    page.goto("/policy/rule?label=shop.refund")
    press(page, "Save rule")
    page.wait_for_url("**/policy")
    assert stored() == before


def test_an_admin_sets_up_an_agent_a_user_a_token_and_a_secret(page, live, dana, browser):
    dialog = page.locator("dialog[open]")
    page.goto("/agents")
    press(page, "New agent")
    dialog.get_by_label("Name").fill("helper")
    dialog.get_by_label("Role").select_option("editor")
    press(page, "Create agent")
    expect(page.get_by_label("Filter tools")).to_be_visible()
    page.wait_for_load_state()
    page.get_by_label("Filter tools").fill("voucher")
    page.get_by_role("switch").press("Space")
    expect(page.get_by_role("switch")).to_be_checked()
    expect(page.get_by_role("switch")).to_be_focused()
    page.get_by_role("link", name="Settings").click()
    page.get_by_label("Greeting").fill("Hi")
    press(page, "Save settings")
    expect(page.get_by_role("button", name="Reset Greeting")).to_be_visible()
    page.get_by_label("Instructions").fill("Be brief.\nBe kind.")
    press(page, "Save agent")
    eventually(lambda: live.project.agents["helper"].instructions == "Be brief.\nBe kind.")

    page.goto("/users")
    press(page, "Add user")
    dialog.get_by_label("Name").fill("Bo")
    dialog.get_by_label("Password").fill(PASSWORD)
    dialog.get_by_label("helper").check()
    press(page, "Add the user")
    expect(page.get_by_role("row").filter(has_text="bo")).to_contain_text("helper")
    with tab(browser, live.url, viewport=PHONE) as phone:
        phone.goto("/agents")
        expect(phone.get_by_label("Name")).to_be_focused()
        phone.keyboard.type("bo")
        phone.keyboard.press("Tab")
        phone.keyboard.type(f"{PASSWORD}\n")
        expect(phone.locator("main").get_by_role("heading", level=2)).to_contain_text(["helper"])
        press(phone, "Menu")
        press(phone, "Sign out")
        expect(phone.get_by_role("heading", name="Sign in")).to_be_visible()

    page.goto("/tokens")
    press(page, "For an agent")
    dialog.get_by_label("Name", exact=True).fill("shop")
    press(dialog, "Create token")
    client = live.client(page.locator("#issued[open] textarea").input_value())
    ok(client.get("/api/v1/me"))
    press(page, "Done")
    press(page, "Revoke shop")
    press(page, "Yes, go ahead")
    expect(page.get_by_role("status")).to_have_text("Revoked.")
    assert client.get("/api/v1/me").status_code == 401

    page.goto("/secrets")
    press(page, "Add secret")
    page.keyboard.type("crm")
    dialog.get_by_label("Value").fill("the value")
    press(dialog, "Save secret")
    expect(page.get_by_role("rowheader")).to_have_text("crm")
    press(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
