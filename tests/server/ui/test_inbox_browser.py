"""What is on screen is what is decided, in real Chromium."""

import pytest
from playwright.sync_api import expect

from sayso import Rule
from sayso.testing import call
from tests.server.kit import ask, done, eventually, ok, script
from tests.server.people import TOUCH, browser, button, centre, drop_reply, hold, until, visit

__all__ = ["browser", "visit"]
pytestmark = pytest.mark.slow


def waiting(live, tool="refund", **arguments):
    """The id of a new call that waits, in a run that the server advances."""
    options = {"agent": "support", "user": "mei", "background": True}
    return live.project.runtime.call(f"shop.{tool}", arguments, **options).id


def refunds(live, count):
    return [waiting(live, order=f"A{number}", cents=100) for number in range(count)]


def status(live, call_id):
    return live.project.runtime.get_call(call_id).status


def decisions_sent(page):
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url.split("/calls/")[1]))
    return sent


def test_on_a_phone_nothing_moves_under_the_finger(visit, live):
    first, second = refunds(live, 2)
    phone = visit("omar", "/approvals", **TOUCH)
    sent, place = decisions_sent(phone), centre(button(phone.locator(f"#{first}"), "Approve"))
    below = phone.locator(f"#{second}").bounding_box()
    large = waiting(live, order="B9", cents=49000)
    expect(phone.get_by_role("link", name="1 new")).to_be_visible()
    expect(phone.get_by_role("link", name="3 waiting")).to_be_visible()
    phone.touchscreen.tap(*place)
    expect(phone.locator("#toast")).to_have_text("Approved: Refund 1.00 on order A0")
    expect(phone.locator(f"#{first}")).to_contain_text("Refunded 1.00 EUR on order A0")
    phone.touchscreen.tap(*place)
    assert phone.locator(f"#{second}").bounding_box() == below
    phone.get_by_role("link", name="1 new").tap()
    expect(phone.locator(f"#{large}")).to_be_in_viewport()
    assert (sent, done(live.project)) == ([f"{first}/approve"], ["refund A0 100 other"])


def test_a_card_or_a_dialog_that_has_just_appeared_takes_no_press(visit, live):
    phone = visit("omar", "about:blank", **TOUCH)
    phone.clock.install(time=0)
    phone.clock.pause_at(60)
    phone.goto("/approvals")
    sent, [only] = decisions_sent(phone), refunds(live, 1)
    phone.clock.run_for(2000)
    button(phone, "Approve").tap(force=True)
    phone.clock.run_for(1000)
    button(phone, "Edit").tap()
    phone.clock.run_for(600)
    button(phone, "Approve as edited").tap(force=True)
    button(phone, "Cancel").tap()
    expect(button(phone, "Approve")).to_be_disabled()
    button(phone, "Approve").tap(force=True)
    button(phone, "Reject").tap()
    phone.clock.run_for(1100)
    button(phone, "Reject the call").tap()
    expect(phone.locator(".closed")).to_be_visible()
    assert sent == [f"{only}/reject"]


def test_two_people_see_each_others_decisions_in_place(visit, live):
    first, second = refunds(live, 2)
    dana, omar = visit("dana", "/approvals"), visit("omar", "/approvals")
    slow = hold(omar, "**/approve")
    button(omar.locator(f"#{first}"), "Approve").click()
    button(dana.locator(f"#{first}"), "Reject").click()
    expect(dana.get_by_role("dialog")).to_contain_text("Refund 1.00 on order A0")
    dana.keyboard.type("Not ours\n")
    expect(omar.locator(f"#{first}")).to_contain_text("Rejected by dana")
    expect(omar.locator(f"#{first}").get_by_role("button")).to_have_count(0)
    slow[0].continue_()
    expect(omar.locator("#toast")).to_contain_text("rejected by dana")
    omar.locator("#toast").click()
    expect(omar.locator("#toast")).to_be_empty()

    button(omar.locator(f"#{second}"), "Edit").click()
    button(dana.locator(f"#{second}"), "Approve").click()
    expect(omar.locator("#toast")).to_have_text("Approved by dana: Refund 1.00 on order A1")
    expect(omar.get_by_role("dialog")).to_have_count(0)
    assert eventually(lambda: done(live.project)) == ["refund A1 100 other"]


def test_a_call_that_moves_on_loses_its_buttons_and_takes_plain_text(visit, live):
    live.project.runtime.admin.set_rule(Rule(source="shop", operation="print_label", requires_approval=True))
    label, other = (waiting(live, "print_label", order=order) for order in ("A1", "B2"))
    page = visit("omar", "/approvals")
    for each in (label, other):
        live.project.runtime.approve(each, by="dana")
        expect(page.locator(f"#{each}")).to_contain_text("Needs a result")
    expect(page.locator("[data-card]").get_by_role("button")).to_have_count(0)
    page.get_by_role("link", name="2 new").click()
    page.wait_for_url("**/approvals?call=*")  # until its script has run, a page is not shown to a person
    page.locator(f"#{label}").get_by_role("textbox").fill("Label 7 is printed")
    page.reload()
    button(page.locator(f"#{label}"), "Send").click()
    page.locator(f"#{other}").get_by_role("textbox").fill('{"label": 8}')
    page.locator(f"#{other}").get_by_label("Read it as JSON").check()
    button(page.locator(f"#{other}"), "Send").click()
    until(page, lambda: status(live, label) == status(live, other) == "ok")
    assert [live.project.runtime.get_call(each).content for each in (label, other)] == [
        "Label 7 is printed",
        {"label": 8},
    ]


def test_a_lost_connection_a_lost_reply_and_an_ended_session_each_show(visit, live):
    [only] = refunds(live, 1)
    page = visit("omar", "/approvals")
    page.context.set_offline(True)
    expect(page.get_by_text("No connection")).to_be_visible()
    page.context.set_offline(False)
    expect(page.get_by_text("No connection")).to_be_hidden()
    drop_reply(page, "**/approve")
    button(page, "Approve").click()
    expect(page.locator(f"#{only}")).to_contain_text("Approved by omar")
    page.context.clear_cookies()
    expect(page.get_by_role("link", name="Sign in again")).to_have_attribute("href", "/sign-in?next=%2Fapprovals")


def test_deciding_a_whole_page_leads_to_the_rest_and_back_is_fresh(visit, live):
    *older, last = refunds(live, 26)
    page = visit("omar", f"/approvals#{last}")
    expect(page.locator(".decision")).to_have_id(last)
    expect(page.locator("#totals strong")).to_have_text("26 waiting")
    expect(page.get_by_role("link", name="Show the rest")).to_be_hidden()
    button(page, "Approve").click()
    expect(page.locator("#totals strong")).to_have_text("25 waiting")
    page.get_by_role("link", name="Show the rest").click()
    expect(page.locator(".decision")).to_have_count(25)
    page.get_by_role("link", name="Decided by you").click()
    expect(page.locator(".closed")).to_contain_text("Refunded 1.00 EUR on order A25")
    live.project.runtime.reject(older[0], by="dana")
    page.go_back()
    expect(page.locator(".decision")).to_have_count(24)


def test_the_keyboard_alone_works_the_inbox_and_an_abandoned_edit_is_gone(visit, live):
    first, second = refunds(live, 2)
    courier = waiting(live, "book_courier", order="C1")
    page = visit("omar", "/")

    def reach(target):
        for _ in range(40):
            if target.evaluate("(element) => element === document.activeElement"):
                return expect(target).to_be_enabled()
            page.keyboard.press("Tab")
        raise AssertionError("Tab does not reach it")

    def press(call_id, name):
        reach(button(page.locator(f"#{call_id}"), name))
        page.keyboard.press("Enter")

    cents = page.get_by_role("spinbutton")
    press(first, "Edit")
    expect(page.get_by_role("dialog")).to_contain_text("Refund 1.00 on order A0")
    reach(cents)
    page.keyboard.type("999")
    page.keyboard.press("Escape")
    page.keyboard.press("Enter")
    expect(cents).to_have_value("100")
    page.keyboard.press("Enter")
    expect(page.locator(f"#{first}.closed")).to_be_focused()
    page.keyboard.press("Enter")
    press(second, "Reject")
    page.keyboard.type("Too late\n")
    expect(page.locator(f"#{second}.closed")).to_be_focused()
    press(courier, "It happened")
    expect(page.locator(f"#{courier}")).to_contain_text("Recorded as done by omar")
    assert (eventually(lambda: done(live.project)), status(live, second)) == (
        ["refund A0 100 other"],
        "rejected",
    )


def test_in_a_chat_and_a_timeline_the_next_call_stays_where_it_is(visit, live, dana):
    script(live.project, [call("refund", order=f"A{number}", cents=100) for number in range(3)], "Done.")
    run = ask(dana, "paused", conversation="c")
    first, second, third = (f"#{each['id']}" for each in run["pending"])
    for address, decided in (("/agents/support?conversation=c", first), (f"/runs/{run['id']}", second)):
        page = visit("dana", address, viewport={"width": 1320, "height": 1400})
        place = page.locator(third).bounding_box()
        page.mouse.click(*centre(button(page.locator(decided), "Approve")))  # a locator's click may scroll
        expect(page.locator(decided)).to_have_attribute("data-card", "closed")
        assert page.locator(third).bounding_box() == place
    assert ok(dana.get(f"/api/v1/calls/{third[1:]}"))["status"] == "pending"


def test_an_edit_that_needs_a_second_approver_waits_for_someone_else(visit, live):
    closing = waiting(live, "close_account", customer=7)
    omar, dana = visit("omar", "/approvals"), visit("dana", "/approvals")
    button(omar, "Edit").click()
    omar.get_by_role("spinbutton").fill("8")
    button(omar, "Approve as edited").click()
    expect(omar.locator(f"#{closing} .verdict p").last).to_have_text("It waits for someone else.")
    expect(dana.locator(f"#{closing} .verdict p").last).to_contain_text("It waits for a new decision.")


def test_an_approved_call_that_is_asked_about_again_says_why(visit, live):
    [refund] = refunds(live, 1)
    page = visit("omar", "/approvals")
    live.project.runtime.admin.set_setting("shop.refund", "currency", "USD", by="dana")
    button(page, "Approve").click()
    expect(page.locator(f"#{refund} .verdict")).to_contain_text("A setting of the tool has changed")
    assert done(live.project) == []


def test_on_a_phone_the_offline_banner_is_above_the_header(visit):
    page = visit("omar", "/approvals", **TOUCH)
    page.context.set_offline(True)
    expect(banner := page.get_by_text("No connection")).to_be_visible()
    box = banner.bounding_box()
    assert box["y"] + box["height"] <= page.locator(".sidebar").bounding_box()["y"]
