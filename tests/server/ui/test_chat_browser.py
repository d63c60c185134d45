"""The chat loses no text and repeats no message, in real Chromium."""

import pytest
from playwright.sync_api import expect

from sayso.testing import call
from tests.server.kit import PASSWORD, ask, done, script
from tests.server.people import TOUCH, browser, button, drop_reply, hold, until, visit

__all__ = ["browser", "visit"]
pytestmark = pytest.mark.slow

CHAT, SEND = "/agents/support", "**/agents/support/runs"


def box_of(page):
    return page.get_by_label("Message", exact=True)


def say(page, text):
    box_of(page).fill(text)
    box_of(page).press("Enter")


def prompts(live):
    return [run.prompt for run in reversed(live.project.runtime.runs())]


def test_text_typed_during_a_slow_send_stays_and_messages_keep_their_order(visit, live):
    script(live.project, *["**Yes** ![chart](https://charts.example/p.png)"] * 2)
    page = visit("rita", CHAT)
    slow = hold(page, SEND)
    say(page, "One")
    say(page, "Two")
    page.keyboard.type("Thr")
    for number in range(2):
        until(page, lambda: slow).pop().continue_()
        expect(page.locator(".turn")).to_have_count(number + 1)
    expect(page.locator(".markdown strong")).to_have_text(["Yes", "Yes"])
    expect(page.locator("#turns img")).to_have_count(0)
    expect(box_of(page)).to_have_value("Thr")
    assert prompts(live) == ["One", "Two"]


def test_a_message_whose_reply_was_dropped_runs_once_however_it_is_sent_again(visit, live):
    script(live.project, call("add_note", text="Hi"), "Noted.", "Bye.")
    page = visit("rita", CHAT, **TOUCH)
    drop_reply(page, SEND)
    say(page, "Note it")
    expect(page.get_by_text("Not confirmed")).to_be_visible()
    drop_reply(page, SEND)
    say(page, "Note it")
    expect(page.get_by_role("alert")).to_contain_text("No answer came")
    page.reload()
    button(page, "Send again").tap()
    expect(page.locator("#outbox")).to_be_hidden()
    expect(page.locator(".said")).to_have_text(["Note it", "Noted."])
    assert (prompts(live), done(live.project)) == (["Note it"], ["note Hi"])


def test_a_confirmed_message_can_be_said_again(visit, live):
    script(live.project, "Sure?", "Done.")
    page = visit("rita", CHAT)
    for reply in ("Sure?", "Done."):
        say(page, "Yes")
        expect(page.locator(".said").last).to_have_text(reply)
        expect(page.locator("#outbox")).to_be_hidden()
    assert prompts(live) == ["Yes", "Yes"]


def test_text_survives_back_and_the_end_of_a_session(visit, live):
    page = visit("rita", CHAT)
    box_of(page).fill("A long story")
    page.get_by_role("link", name="Tools").click()
    page.go_back()
    expect(box_of(page)).to_have_value("A long story")
    page.context.clear_cookies()
    box_of(page).press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("signed out")
    page.get_by_role("link", name="Sign in again").click()
    page.get_by_label("Name").fill("rita")
    page.get_by_label("Password").fill(PASSWORD)
    button(page, "Sign in").click()
    expect(box_of(page)).to_have_value("A long story")
    button(page, "Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert (prompts(live), "story" in page.evaluate("JSON.stringify(sessionStorage)")) == ([], False)


def test_typing_answers_the_question_that_waits(visit, live):
    questions = call("ask_user", question="Which?", choices=["Black", "Grey"]), call("ask_user", question="Why?")
    model = script(live.project, *questions, "Ordered.")
    page = visit("rita", CHAT)
    say(page, "A chair")
    expect(page.get_by_text("Your message answers the question")).to_be_visible()
    say(page, "Pink")
    expect(page.get_by_role("alert")).to_contain_text("Black, Grey")
    expect(box_of(page)).to_have_value("Pink")
    say(page, "grey")
    expect(page.locator(".decision")).to_contain_text("Why?")
    say(page, "It suits the desk")
    expect(page.locator(".said").last).to_have_text("Ordered.")
    assert (prompts(live), model.results) == (["A chair"], ["Grey", "It suits the desk"])


def test_every_open_turn_is_followed(visit, live):
    rita, waiting = live.acting(user="rita"), []
    for number in range(4):
        script(live.project, call("refund", order=f"A{number}", cents=100))
        waiting += ask(rita, "paused", conversation="c")["pending"]
    script(live.project, "Paid.")
    customer, approver = visit("rita", f"{CHAT}?conversation=c"), visit("omar", "/approvals")
    oldest = f"#{waiting[0]['id']}"
    button(approver.locator(oldest), "Approve").click()
    expect(customer.locator(oldest)).to_contain_text("Refunded 1.00 EUR on order A0")
    expect(customer.locator(".call[data-status=pending]")).to_have_count(3)
