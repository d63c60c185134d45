"""Real Chromium, found on PATH."""

import shutil
from contextlib import contextmanager, suppress

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from tests.server.kit import PASSWORD

FLAGS = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
DESK, PHONE = {"width": 1320, "height": 880}, {"width": 390, "height": 800}
HIDE_UNTIL_READY = """
    const hiding = new CSSStyleSheet();
    hiding.replaceSync("body { visibility: hidden }");
    document.adoptedStyleSheets = [hiding];
    addEventListener("DOMContentLoaded", () => (document.adoptedStyleSheets = []));
"""
"""A person sees a page only once its scripts have run. Playwright would act on it before that."""

expect.set_options(timeout=15_000)


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[f"--{flag}" for flag in FLAGS.split()])
        yield browser
        browser.close()


@contextmanager
def tab(browser, url, user=None, **options):
    """A page with a profile of its own. A script's error, an alert or a breach of the content policy fails the test."""
    context = browser.new_context(base_url=url, **{"viewport": DESK, "locale": "en-GB"} | options)
    if options.get("java_script_enabled", True):
        context.add_init_script(HIDE_UNTIL_READY)
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    if user:
        context.request.post("/sign-in", form={"name": user, "password": PASSWORD})
    try:
        yield page
        assert not faults
    finally:  # to close a context can hang, with no timeout, so they all go with the browser
        with suppress(Error):
            page.goto("about:blank")
