"""A restored store and a damaged run, in real Chromium."""

import pytest
from playwright.sync_api import expect

from sayso.testing import call
from tests.server.api.test_restores import RESTORE, execute
from tests.server.kit import ask, done, ok, script
from tests.server.people import TOUCH, browser, button, visit

__all__ = ["browser", "visit"]
pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("keep", "status"), [(False, "cancelled"), (True, "paused")])
def test_every_page_says_that_the_store_is_held_until_an_admin_acknowledges(live, dana, visit, keep, status):
    script(live.project, call("refund", order="A1", cents=9000), "Hello")
    waiting, lost = ask(dana, "paused")["id"], ask(dana, "completed")["id"]
    for table, column in (("events", "run"), ("runs", "id")):
        execute(live, f"DELETE FROM {table} WHERE {column} = ?", lost)

    omar = visit("omar", "/approvals")
    expect(omar.locator("main")).to_contain_text("Nothing can run just now")
    assert lost not in omar.content()
    assert "restore/acknowledge" not in omar.content()
    button(omar, "Approve").click()
    expect(omar.locator("#toast")).to_contain_text("Not approved")

    page = visit("dana", "/users", **TOUCH)
    expect(page.locator(".notice:visible")).to_contain_text(lost)
    button(page, "Review and acknowledge").tap()
    page.get_by_label("Let the open runs continue").set_checked(keep)
    button(page, "Acknowledge").tap()
    expect(page.locator("#toast")).to_contain_text("Acknowledged")
    expect(page.locator(".notice:visible")).to_have_count(0)
    expect(omar.locator(".notice:visible")).to_have_count(0)
    assert ok(dana.get(RESTORE)) == {"loss": None}
    assert (ok(dana.get(f"/api/v1/runs/{waiting}"))["status"], done(live.project)) == (status, [])


def test_a_damaged_run_is_cancelled_from_its_page(live, dana, visit):
    script(live.project, call("refund", order="A1", cents=9000))
    run = ask(dana, "paused")["id"]
    execute(live, "UPDATE events SET data = '{' WHERE run = ? AND type = 'asked'", run)
    page = visit("dana", f"/runs/{run}")
    button(page, "Cancel run").click()
    button(page, "Yes, go ahead").click()
    expect(page.locator("#toast")).to_have_text("Cancelled.")
    expect(button(page, "Cancel run")).to_have_count(0)
    assert ok(dana.get(f"/api/v1/runs/{run}"))["status"] == "cancelled"
