"""Forms in real Chromium: two people at once, a slow and a dropped network, and Back."""

import pytest
from playwright.sync_api import expect

from sayso import Rule
from tests.kit import stored_secrets
from tests.server.kit import done, ok, sign_in
from tests.server.people import TOUCH, browser, button, centre, drop_reply, hold, until, visit

__all__ = ["browser", "visit"]
pytestmark = pytest.mark.slow
FREIGHT = '[sources.freight]\nkind = "python"\nmodule = "freight.py"\n'


@pytest.fixture
def live(start_server):
    live = start_server(FREIGHT)
    live.accounts.change_user("omar", admin=True, by="test")
    return live


def dialog(page):
    return page.locator("dialog[open]")


def says(page, text):
    expect(page.locator("#toast")).to_contain_text(text)


def setting(live, tool, key, **level):
    return next((s.value, s.level) for s in live.project.runtime.admin.get_settings(tool, **level) if s.key == key)


def secrets(live):
    return stored_secrets(live.app_state.runtime)


def test_a_form_that_was_opened_earlier_does_not_undo_anothers_change(live, visit):
    live.accounts.change_user("edith", admin=True, by="test")
    dana, omar = visit("dana", "/users"), visit("omar", "/users")
    button(dana, "Edit edith").click()
    dialog(dana).get_by_label("New password").fill("a new password")
    button(omar, "Edit edith").click()
    dialog(omar).get_by_label("Admin").uncheck()
    button(omar, "Save user").click()
    says(omar, "Saved edith")

    button(dana, "Save user").click()
    expect(dialog(dana).get_by_role("alert")).to_contain_text("Someone changed the user 'edith'")
    expect(dialog(dana).get_by_label("Admin")).not_to_be_checked()
    with dana.expect_request("**/api/v1/users/edith") as sent:
        button(dana, "Save user").click()
    says(dana, "Saved edith")
    assert sent.value.post_data_json == {"password": "a new password"}
    assert not live.accounts.user("edith").admin
    sign_in(live.client(), "edith", "a new password")

    button(omar, "Remove edith").click()
    button(omar, "Yes, go ahead").click()
    says(omar, "Someone changed the user 'edith'")
    live.accounts.user("edith")


def test_cancel_and_escape_drop_what_was_typed(live, visit):
    page = visit("dana", "/users", **TOUCH)
    button(page, "Edit rita").tap()
    dialog(page).get_by_label("Admin").check()
    button(page, "Cancel").tap()
    button(page, "Edit rita").tap()
    button(page, "Save user").tap()
    expect(page.get_by_role("alert")).to_contain_text("Nothing has been changed")
    dialog(page).get_by_label("New password").fill("a new password")
    button(page, "Save user").tap()
    says(page, "Saved rita")
    assert not live.accounts.user("rita").admin

    page.goto("/secrets")
    button(page, "Add secret").tap()
    dialog(page).get_by_label("Value").fill("abandoned")
    page.keyboard.press("Escape")
    button(page, "Add secret").tap()
    expect(dialog(page).get_by_label("Value")).to_have_value("")
    dialog(page).get_by_label("Value").fill("abandoned, and opened again before the close event")
    dialog(page).evaluate("(box) => { box.close(); document.querySelector(`[data-open='${box.id}']`).click(); }")
    expect(dialog(page).get_by_label("Value")).to_have_value("")


def test_saving_one_card_on_a_slow_network_keeps_what_is_unsaved(live, visit):
    live.project.agents.save("temp", {"tools": ["shop.send_voucher", "freight.*"]})
    page = visit("dana", "/agents/temp/settings")
    page.get_by_label("Instructions").fill("Not saved yet")
    page.get_by_label("Most kilos").fill("12")
    held = hold(page, "**/api/v1/tools/**")
    page.get_by_label("Most kilos").press("Enter")
    page.get_by_label("Most kilos").press("Enter")
    page.get_by_label("Insured for").fill("7")
    live.project.agents.save("temp", {"tools": ["shop.send_voucher", "freight.*"], "role": "editor"})
    until(page, lambda: held)[0].continue_()
    expect(button(page, "Reset Most kilos")).to_be_visible()
    expect(page.get_by_label("Instructions")).to_have_value("Not saved yet")
    expect(page.get_by_label("Insured for")).to_have_value("7")
    expect(page.get_by_label("Insured for")).to_be_focused()
    assert len(held) == 1 and setting(live, "freight.ship", "insured_for", agent="temp") == (500, "default")

    button(page, "Save agent").click()
    expect(page.get_by_role("alert")).to_contain_text("Someone changed the agent")
    button(page, "Save agent").click()
    says(page, "Saved temp")
    assert (live.project.agents["temp"].instructions, live.project.agents["temp"].role) == (
        "Not saved yet",
        "editor",
    )


def test_after_back_the_settings_are_saved_for_whom_they_say(live, visit):
    page = visit("dana", "/tools/freight.ship")
    page.get_by_label("Most kilos").fill("99")
    page.get_by_label("Whose settings").select_option("For the agent support")
    expect(dialog(page)).to_contain_text("not saved")
    button(dialog(page), "Cancel").click()
    expect(page.get_by_label("Most kilos")).to_have_value("99")
    expect(page.get_by_label("Whose settings")).to_have_value("?")
    page.get_by_label("Whose settings").select_option("For the agent support")
    button(page, "Yes, go ahead").click()
    page.wait_for_url("**agent=support")
    page.get_by_label("Most kilos").fill("12")
    button(page, "Save settings").click()
    says(page, "Saved for the agent support")
    page.go_back()
    expect(page.locator(".overridden")).to_contain_text("the agent support")
    expect(page.get_by_label("Whose settings")).to_have_value("?")
    expect(page.get_by_label("Most kilos", exact=True)).to_have_value("30")
    page.go_forward()
    expect(page.locator(".description")).to_contain_text("Most kilos: 12")

    for label in ("Most kilos", "Insured for"):
        page.get_by_label(label, exact=True).fill("")
    button(page, "Save settings").click()
    expect(page.get_by_label("Most kilos", exact=True)).to_have_value("30")
    assert setting(live, "freight.ship", "insured_for", agent="support") == (None, "agent")
    page.get_by_label("Whose settings").select_option("For everyone")
    page.wait_for_url(lambda address: "agent=" not in address)


def test_no_secret_is_overwritten_or_deleted_unasked(live, visit):
    admin = live.project.runtime.admin
    admin.set_setting("shop.refund", "api_key", {"secret": "payments"})
    dana, omar = visit("dana", "/secrets"), visit("omar", "/secrets")
    expect(dana.get_by_role("row").filter(has_text="payments")).to_contain_text("missing")
    button(dana, "Set payments").click()
    dialog(dana).get_by_label("Value").fill("the first")
    button(dialog(dana), "Save secret").click()
    says(dana, "Saved payments")
    button(omar, "Add secret").click()
    dialog(omar).get_by_label("Name").fill("payments")
    dialog(omar).get_by_label("Value").fill("the second")
    button(dialog(omar), "Save secret").click()
    expect(omar.get_by_role("alert")).to_contain_text("exists already")
    assert secrets(live) == {"payments": "the first"}

    dana.goto("/tools/shop.refund")
    button(dana, "Reset API key").click()
    button(dana, "Cancel").click()
    assert setting(live, "shop.refund", "api_key")[1] == "global"
    button(dana, "Reset API key").click()
    button(dana, "Yes, go ahead").click()
    says(dana, "API key was reset")


def test_a_new_rule_adds_up_and_two_edits_of_one_rule_both_survive(live, visit):
    admin = live.project.runtime.admin
    first = admin.add_rule(Rule(source="shop", operation="add_note", limits=[{"max": 3, "per": "1h"}]))
    dana, omar = (visit(name, f"/policy/rule?id={first}") for name in ("dana", "omar"))
    omar.get_by_label("At most").first.fill("2")
    button(omar, "Save rule").click()
    omar.wait_for_url("**/policy")
    dana.get_by_label("Needs approval when").fill("args.text == 'big'")
    button(dana, "Save rule").click()
    expect(dana.get_by_role("alert")).to_contain_text("Someone changed the rule")
    button(dana, "Save rule").click()
    dana.wait_for_url("**/policy")

    omar.get_by_role("link", name="New rule").click()
    omar.get_by_label("Source").select_option("shop")
    omar.get_by_label("Operation").fill("add_note")
    omar.get_by_label("Denied when").fill("args.text == 'no'")
    drop_reply(omar, "**/api/v1/policy/rules")
    button(omar, "Save rule").click()
    expect(omar.get_by_role("alert")).to_contain_text("No answer came")
    button(omar, "Save rule").click()
    omar.wait_for_url("**/policy")
    rules = admin.stored_rules()
    edited = rules.pop(first)
    assert (edited.limits[0].max, edited.approve_when) == (2, "args.text == 'big'")
    assert [rule.deny_when for rule in rules.values()] == ["args.text == 'no'"]


def test_a_tool_is_called_once_unless_the_person_asks_for_twice(live, visit):
    page = visit("dana", "/tools/shop.add_note")
    page.get_by_label("text").fill("one")
    page.mouse.click(*centre(button(page, "Call the tool")))
    expect(page.locator("#tried")).to_contain_text("Noted: one")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(dialog(page)).to_have_count(0)
    button(page, "Call the tool").click()
    expect(dialog(page)).to_contain_text("a second time")
    assert done(live.project) == ["note one"]
    button(page, "Yes, go ahead").click()
    until(page, lambda: len(done(live.project)) == 2)
    expect(page.locator("[aria-busy]")).to_have_count(0)

    drop_reply(page, "**/api/v1/tools/*/calls")
    page.get_by_label("text").fill("two")
    button(page, "Call the tool").click()
    expect(page.get_by_role("alert")).to_contain_text("No answer came")
    expect(page.locator("#tried")).to_be_empty()
    page.reload()
    page.get_by_label("text").fill("two")
    button(page, "Call the tool").click()
    says(page, "done only once")
    assert done(live.project) == ["note one", "note one", "note two"]


def test_nested_arguments_have_fields_in_a_trial_and_in_an_edit(live, dana, visit):
    def arguments():
        return [each["arguments"] for each in ok(dana.get("/api/v1/calls"))["items"]]

    page = visit("dana", "/tools/freight.ship")
    assert page.locator(".label.required").all_text_contents() == ["to", "street", "parcels", "street"]
    page.get_by_label("street").first.fill("High St 1")
    for kilos in ("1", "2.5", "3"):
        button(page, "Add to parcels").click()
        page.keyboard.type(kilos)
    button(page, "Add to labels").last.click()
    page.keyboard.type("fragile")
    button(page, "Remove this parcels item").first.click()
    button(page, "Call the tool").click()
    expect(page.locator("#tried .decision")).to_be_visible()
    parcels = [{"kilos": 2.5, "labels": []}, {"kilos": 3, "labels": ["fragile"]}]
    assert arguments() == [{"to": {"street": "High St 1", "floor": None}, "parcels": parcels, "return_to": None}]

    page.goto("/approvals")
    button(page, "Edit").click()
    button(page, "Remove this parcels item").last.click()
    button(page, "Add to parcels").click()
    button(page, "Cancel").click()
    button(page, "Edit").click()
    button(page, "Remove this parcels item").first.click()
    dialog(page).get_by_label("floor").first.fill("4")
    button(page, "Approve as edited").click()
    edited = {"to": {"street": "High St 1", "floor": 4}, "parcels": parcels[1:], "return_to": None}
    until(page, lambda: arguments() == [edited])


def test_an_admin_who_demotes_themself_sees_it(live, visit):
    page = visit("omar", "/users")
    button(page, "Edit omar").click()
    dialog(page).get_by_label("Admin").uncheck()
    button(page, "Save user").click()
    expect(page.locator(".pairs")).to_contain_text("AdminNo")
    expect(page.get_by_role("link", name="Users")).to_have_count(0)
    page.go_back()
    expect(page.locator("main")).to_contain_text("Only an admin")


def test_long_names_leave_every_button_in_view(live, visit):
    long = "x" * 128
    live.token(long, agent="support", user=long)
    live.project.runtime.admin.set_secret(long, "a value")
    for look in ({}, TOUCH):
        page = visit("dana", "/tokens", **look)
        for address in ("/tokens", "/secrets"):
            page.goto(address)
            assert page.locator(".scroll").evaluate("(table) => table.scrollWidth <= table.clientWidth"), address


def test_a_switch_whose_reply_was_lost_comes_to_show_its_real_position(visit):
    page = visit("dana", "/agents/support/tools")
    switch = page.get_by_role("switch", name="shop.refund")
    drop_reply(page, "**/api/v1/agents/support/tools/*")
    switch.click()
    says(page, "shop.refund may be on or off")
    expect(switch).not_to_be_checked()
    expect(page.locator("[data-poll]")).to_have_count(0)


def test_a_form_whose_script_did_not_load_puts_no_password_in_the_address(live, visit):
    page = visit("dana", "/account", java_script_enabled=False)
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    for label in ("Current password", "New password"):
        page.get_by_label(label).fill("never-in-a-log")
    button(page, "Change password").click()
    page.goto("/tools/shop.refund")
    page.get_by_role("textbox", name="API key").fill("never-in-a-log")
    button(page, "Save settings").click()
    page.goto("/")
    assert [address for address in requested if "never-in-a-log" in address] == []
