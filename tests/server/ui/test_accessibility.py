"""axe-core on every page and dialog. A page that is added fails here until `demo` has an address for it."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from sayso import load
from sayso.server import ui
from sayso.services import sessions
from tests import node
from tests.server.api.test_restores import execute
from tests.server.browser import PHONE, tab
from tests.server.demo import demo
from tests.server.kit import write_project
from tests.server.live import serving
from tests.server.people import browser, button  # noqa: F401
from tests.services.test_secrets import BANK

pytestmark = pytest.mark.slow

AXE = "axe-core@4.14.1"
LOOKS = ({}, {"color_scheme": "dark", "viewport": PHONE})
NOT_PAGES = {
    "/poll": "JSON",
    "/restore-notice": "a part of every page",
    "/approvals/totals": "a part of /approvals",
    "/approvals/{call_id}/card": "a part of /approvals",
    "/runs/{run_id}/turn": "a part of the chat",
}
FINDINGS = """async () => {
  const serious = async (where) => (await axe.run(where, {resultTypes: ["violations"]})).violations
    .filter((each) => ["serious", "critical"].includes(each.impact))
    .map((each) => `${each.id}: ${each.nodes[0].html.slice(0, 150)} ${each.nodes[0].failureSummary}`);
  document.querySelectorAll("details").forEach((details) => (details.open = true));
  const found = await serious(document);
  if (document.documentElement.scrollWidth > innerWidth) found.push("wider than the screen");
  const dialogs = location.pathname === "/account" ? "dialog" : "dialog:not(#confirm)"; // every page has that one
  for (const dialog of document.querySelectorAll(dialogs)) {
    dialog.showModal();
    found.push(...(await serious(dialog)));
    dialog.close();
  }
  return found;
}"""


def unvisited(addresses):
    """The page routes that none of these addresses leads to. As in the server, the first route that matches wins."""
    routes = [route for router in ui.ROUTERS for route in router.routes if "GET" in route.methods]
    paths = [urlsplit(address).path for address in addresses]
    visited = {next((route.path for route in routes if route.path_regex.match(path)), None) for path in paths}
    return {route.path for route in routes} - visited


@pytest.fixture
def axe():
    return node.install("axe", [AXE]) / "node_modules" / "axe-core" / "axe.min.js"


def test_no_page_has_a_serious_finding_or_is_wider_than_a_phone(browser, axe, tmp_path):  # noqa: F811
    findings = {}
    with demo(tmp_path, hours=1) as (live, pages):
        assert unvisited([*pages.values(), "/setup"]) == set(NOT_PAGES)
        runtime = live.project.runtime
        runtime.admin.tools()  # so that no source is still connecting
        damaged = runtime.call("shop.find_order", {"order": "A1"}).run_id
        runtime.store.db.write(lambda sql: sql.execute("DELETE FROM events WHERE run = ? AND seq = 3", (damaged,)))
        for look in LOOKS:
            with tab(browser, live.url, "dana", **look) as page:
                page.add_init_script(path=axe)
                for name, address in ({"damaged": f"/runs/{damaged}"} | pages).items():
                    assert page.goto(address).status == (404 if name == "missing" else 200), name
                    if name == "rule":
                        page.get_by_label("Denied when").fill("size(args.text) > 5")
                        button(page, "Replay").click()
                        expect(page.locator("#replay table")).to_be_visible()
                    findings[name, *look] = page.evaluate(FINDINGS)
    assert {page: found for page, found in findings.items() if found} == {}


def test_the_restore_notice_and_unset_secret_settings_have_none(browser, axe, start_server):  # noqa: F811
    live = start_server(BANK)
    lost = live.project.runtime.call("shop.find_order", {"order": "A1"}).run_id
    for table, column in (("events", "run"), ("runs", "id")):
        execute(live, f"DELETE FROM {table} WHERE {column} = ?", lost)
    for look in LOOKS:
        with tab(browser, live.url, "dana", **look) as page:
            page.add_init_script(path=axe)
            page.goto("/secrets")
            expect(page.locator(".notice")).to_have_count(2)
            assert page.evaluate(FINDINGS) == []


def test_the_setup_page_has_none_and_the_check_can_fail(browser, axe, tmp_path):  # noqa: F811
    with load(write_project(tmp_path / "shop")) as project, serving(project) as live:
        for look in LOOKS:
            with tab(browser, live.url, **look) as page:
                page.add_init_script(path=axe)
                assert page.goto(f"/setup?code={sessions.new_setup_code(live.project.runtime)}").status == 200
                assert page.evaluate(FINDINGS) == []
                page.evaluate("document.querySelector('main').append(document.createElement('button'))")
                assert page.evaluate(FINDINGS)[0].startswith("button-name")
