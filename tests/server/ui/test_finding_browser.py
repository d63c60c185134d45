"""Figures, times, filters and rules in real Chromium."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from sayso import Rule, tool
from tests.server.browser import tab
from tests.server.demo import minutes_ago
from tests.server.kit import CRM, ok
from tests.server.people import TOUCH, browser, button, visit  # noqa: F401
from tests.server.ui.test_policy_pages import Hanging, break_rules

# ruff: noqa: F811
pytestmark = pytest.mark.slow
LONG = "export_" + "quarterly" * 5


def rows(page):
    return page.locator("tbody tr:visible")


def test_a_figure_opens_its_calls_and_the_filters_keep_them_in_any_zone(live, visit):
    runtime = live.project.runtime
    for minutes in (3000, 200, 0):
        with minutes_ago(minutes):
            for arguments in ({"order": "A1", "cents": 60000}, {"order": "A1"}, {"order": "A1", "cents": 1}):
                runtime.call("shop.refund", arguments, agent="support")
    page = visit("dana", "/", timezone_id="Asia/Tokyo", **TOUCH)
    page.locator(".tiles").get_by_role("link", name="Refused 4").tap()
    expect(rows(page)).to_have_count(4)
    expect(page.get_by_label("Status")).to_have_value("denied,blocked,limited,invalid")
    with page.expect_navigation():
        button(page, "Filter").tap()
    expect(rows(page)).to_have_count(4)
    page.goto("/")
    page.locator("rect.refused").first.tap()
    expect(rows(page)).to_have_count(2)
    page.go_back()
    page.locator(".legend").get_by_role("link", name="Open 2").tap()
    expect(rows(page)).to_have_count(2)


def test_lists_and_filters_use_the_readers_zone_and_name_it(live, visit):
    then = datetime(2025, 7, 1, 23, 30, 30, tzinfo=UTC)
    with minutes_ago((datetime.now(UTC) - then).total_seconds() / 60):
        live.project.runtime.call("shop.find_order", {"order": "A1"})
    page = visit("dana", "/worklog", timezone_id="Asia/Tokyo")
    for text in ("2 Jul 2025", "08:30", "GMT+9"):
        expect(rows(page).locator("time")).to_contain_text(text)
    for typed, count in (("2025-07-02T08:31", 0), ("2025-07-02T08:30", 1)):
        page.get_by_label("Run started from (Asia/Tokyo)").fill(typed)
        with page.expect_navigation():
            button(page, "Filter").click()
        expect(page.get_by_label("Run started from")).to_have_value(typed)
        expect(rows(page)).to_have_count(count)
    assert "since=2025-07-01T23%3A30" in page.get_by_role("link", name="CSV").get_attribute("href")


def test_the_tools_filter_takes_words_and_whole_descriptions_and_a_long_name_fits(live, visit):
    def export() -> str:
        return ""

    description = "Exports a report. " * 12 + "It includes the ledger."
    live.project.runtime.catalog.add([tool(name=LONG, description=description, severity="read-only")(export)])
    for address in ("/tools", "/policy", "/agents/support/tools"):
        page = visit("dana", address)
        table = page.locator(".scroll").last
        assert table.evaluate("(box) => box.scrollWidth <= box.clientWidth"), address
        for typed, found in (("Find order", "shop.find_order"), ("ledger", LONG)):
            page.get_by_label("Filter tools").fill(typed)
            expect(rows(table).filter(has_text=found)).to_have_count(1)
        expect(rows(table)).to_have_count(1)
        page.get_by_label("Filter tools").fill("payroll")
        expect(page.get_by_text("Nothing matches “payroll”.")).to_be_visible()


def test_a_slow_source_appears_by_itself(live, visit, monkeypatch):
    monkeypatch.setattr("sayso.server.ui.rendering.SOURCE_WAIT", 0.2)
    live.project.runtime.catalog.add([source := Hanging()])
    page = visit("dana", "/tools")
    tile = page.locator("a[href='/sources/slow']")
    expect(tile).to_contain_text("connecting")
    page.get_by_label("Filter tools").fill("voucher")
    source.go.set()
    expect(tile).to_contain_text("0 tools")
    expect(rows(page)).to_have_count(1)


def test_a_broken_rule_is_removed_from_the_list(live, visit):
    break_rules(live.project.runtime)
    page = visit("dana", "/policy")
    expect(page.get_by_text("It denies every call.")).to_have_count(2)
    button(page, "Remove shop.add_note").click()
    expect(page.locator("#confirm")).to_contain_text("shop.add_note")
    button(page, "Yes, go ahead").click()
    expect(page.get_by_text("It denies every call.")).to_have_count(1)
    assert live.project.runtime.call("shop.add_note", {"text": "Hi"}, role="editor").status == "ok"


def test_two_admins_classify_one_source(browser, start_server):
    live = start_server(CRM)
    live.project.runtime.admin.set_rule(Rule(source="crm", operation="get_contact", requires_approval=True))
    with tab(browser, live.url, "dana") as first, tab(browser, live.url, "dana", **TOUCH) as second:
        for page, severity in ((first, "destructive"), (second, "read-only")):
            page.goto("/sources/crm")
            page.get_by_role("link", name="Classify 2 tools").click()
            page.get_by_label("Severity of merge_contacts").select_option(severity)
        first.get_by_label("Severity of get_contact").select_option("read-only")
        button(first, "Classify these tools").click()
        first.wait_for_url("**/sources/crm")
        button(second, "Classify these tools").tap()
        expect(second.get_by_role("alert")).to_contain_text("destructive already")
    contact, merge = (each for each in ok(live.acting(user="dana").get("/api/v1/tools")) if each["source"] == "crm")
    assert (contact["tiers"]["reader"]["effect"], merge["severity"]) == ("ask", "destructive")


def test_after_back_the_filter_and_its_rows_agree(visit):
    page = visit("dana", "/tools")
    everything = rows(page).count()
    page.get_by_label("Filter tools").fill("refund")
    page.get_by_role("link", name="shop.refund").click()
    page.wait_for_url("**/shop.refund")
    page.go_back()
    assert (page.get_by_label("Filter tools").input_value(), rows(page).count()) in (("", everything), ("refund", 1))


def test_on_a_phone_a_tools_name_has_a_whole_line_of_the_policy_table(visit):
    page = visit("dana", "/policy", **TOUCH)
    lines = page.locator(".matrix tbody a").evaluate_all(
        "(links) => links.map((link) => new Set([...link.getClientRects()].map((box) => box.top)).size)"
    )
    assert set(lines) == {1}
    assert page.locator(".matrix tbody th").first.bounding_box()["width"] > 300
