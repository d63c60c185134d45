"""People at their browsers, and what the network does to them."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.server.browser import PHONE, chromium, tab

TOUCH = {"viewport": PHONE, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, live):
    """Opens an address as a user. Each visit is another person's browser."""
    with ExitStack() as stack:

        def open_page(user, address, **options):
            page = stack.enter_context(tab(browser, live.url, user, **options))
            page.goto(address)
            return page

        yield open_page


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def centre(locator):
    """Where a finger would press it, once it takes a press."""
    expect(locator).to_be_enabled()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def hold(page, pattern):
    """A slow network: matching requests wait in the returned list until the test calls `continue_` on them."""
    held = []
    page.route(pattern, lambda route: held.append(route))
    return held


def until(page, condition):
    """Like `eventually`, but Playwright goes on handling routes meanwhile."""
    for _ in range(1000):
        if found := condition():
            return found
        page.wait_for_timeout(20)
    raise AssertionError("it did not happen")


def drop_reply(page, pattern):
    """The next matching request reaches the server, and its reply is lost."""
    page.route(pattern, lambda route: (route.fetch(), route.abort()), times=1)
