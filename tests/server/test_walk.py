"""From a new tool to a changed setting: the real command, the real local model and real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.models.local import local_model_env  # noqa: F401
from tests.server.browser import chromium, tab
from tests.server.kit import PASSWORD, eventually
from tests.server.process import sayso, sayso_serve

MODEL_MS = 120_000


def greet(page, result):
    page.get_by_label("Message", exact=True).fill("Use the hello tool to greet Ada")
    page.keyboard.press("Enter")
    turn = page.locator(".turn").last
    card = turn.locator(".call[data-status=ok]").first
    expect(card).to_contain_text(result, timeout=MODEL_MS)
    expect(card).to_contain_text("hello.hello")
    return turn


@pytest.mark.slow
def test_the_walk(tmp_path, local_model_env):  # noqa: F811
    assert sayso(tmp_path, "new", "project", "demo").returncode == 0
    folder = tmp_path / "demo"
    with (
        sayso_serve(folder, "--reload", env=local_model_env) as server,
        chromium() as browser,
        tab(browser, server.url) as page,
    ):
        page.goto(re.search(r"\S+/setup\S+", server.said())[0])
        page.get_by_label("Name").fill("ada")
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Create admin").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Overview")

        assert sayso(folder, "new", "tool", "hello").returncode == 0
        eventually(lambda: server.said().count("is serving") > 1, 60)
        menu, tabs = (page.get_by_role("navigation", name=name) for name in ("Main", "Agent"))
        menu.get_by_role("link", name="Agents").click()
        page.get_by_role("link", name="assistant").click()
        tabs.get_by_role("link", name="Tools").click()
        switch = page.get_by_role("switch", name="hello.hello")
        expect(switch).not_to_be_checked()
        switch.click()
        expect(switch).to_be_checked()
        expect(page.get_by_role("row").filter(has=switch)).to_contain_text("overrides sayso.toml")
        tabs.get_by_role("link", name="Chat").click()
        turn = greet(page, "Hello, Ada!")
        expect(turn).to_have_attribute("data-status", re.compile("completed|failed"), timeout=MODEL_MS)
        expect(turn.locator(".said:not(.mine)").last).to_contain_text("Ada")

        menu.get_by_role("link", name="Tools").click()
        page.get_by_role("link", name="hello.hello").click()
        page.get_by_label("Greeting").fill("Good morning")
        page.get_by_role("button", name="Save settings").click()
        expect(page.locator("#settings .level")).to_contain_text("global")
        page.goto("/agents/assistant")
        greet(page, "Good morning, Ada!")
