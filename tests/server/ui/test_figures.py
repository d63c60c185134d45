"""The figures and states that pages show are true. No browser is needed for these."""

import csv
import io
import re
from html import unescape

import pytest

from sayso import Rule
from sayso.core.status import CallStatus
from sayso.server.ui.charts import OUTCOMES
from sayso.testing import call
from tests.server.demo import minutes_ago
from tests.server.kit import ask, eventually, ok, script, try_tool


def rows(client, address):
    page = client.get(address)
    assert page.status_code == 200, address
    return page.text.count('<th scope="row"')


def links(text):
    """The address and the words of each link to the Worklog."""
    found = re.findall(r'<a [^>]*?href="(/worklog\?[^"]*)"([^>]*)>(.*?)</a>', text, re.DOTALL)
    return [
        (unescape(address), more, " ".join(re.sub("<[^>]+>", " ", inner).split())) for address, more, inner in found
    ]


def test_the_chart_has_every_status_once():
    assert sorted(status for statuses in OUTCOMES.values() for status in statuses) == sorted(CallStatus)


@pytest.mark.parametrize(("period", "total"), [("24h", 14), ("7d", 21), ("30d", 28)])
def test_every_figure_of_the_overview_opens_the_calls_that_it_counts(live, dana, period, total):
    runtime = live.project.runtime
    asked = [("shop.find_order", {"order": order}) for order in ("A1", "Z0", 7.5)] + [("made_up", {})]
    asked += [("shop.refund", {"order": "A1", "cents": cents}) for cents in (1, 60000)]
    for hours in (24 * 40, 24 * 20, 24 * 3, 5, 0):
        with minutes_ago(60 * hours):
            for name, arguments in asked:
                runtime.call(name, arguments, agent="support")
            for waiting in runtime.calls(status="pending") if hours else ():  # or it would expire while the test looks
                runtime.reject(waiting.id, by="dana")
            lost = runtime.call("shop.book_courier", {"order": f"A{hours}"}, agent="support")
        live.app_state.store.seal()
        if hours:
            runtime.resolve(lost.id, happened=True, by="dana")
    counted = []
    for address, attributes, words in links(dana.get(f"/?period={period}").text):
        figure = re.fullmatch(r"(?:[A-Z][a-z]+ )?(\d+)(?: (?!m?s$)[a-z].*)?|Error rate \S+ (\d+) of .*", words)
        figure = figure or re.search(r'title="(\d+) error', attributes)
        if figure and "show=calls" in address:
            counted.append(int(figure[1] or figure[2]))
            assert rows(dana, address) == counted[-1], (words, address)
    assert counted[0] == total and len(counted) > 15


def test_the_overview_has_percentiles_and_tokens_open_their_runs(live, dana):
    script(live.project, call("find_order", order="A1"), "Done.")
    took = ask(dana, "completed")["calls"][0]["latency_ms"]
    (tool,) = ok(dana.get("/api/v1/overview"))["tools"]
    assert tool["median_latency_ms"] == tool["p95_latency_ms"] == took
    address = next(address for address, _, words in links(dana.get("/").text) if words == "Input 20")
    assert "show=runs" in address and rows(dana, address) == 1


def test_the_worklog_finds_an_id_or_part_of_a_name_but_only_in_ones_own_runs(live, dana):
    made = [try_tool(dana, name, order="A1") for name in ("shop.find_order", "shop.print_label")]
    for typed, expected in ((made[0]["id"], 1), (made[1]["run_id"], 1), ("find order", 1), ("shop", 2), ("nope", 0)):
        assert [rows(dana, f"/worklog?show={show}&search={typed}") for show in ("calls", "runs")] == [expected] * 2
    assert rows(live.acting(user="rita"), f"/worklog?search={made[0]['id']}") == 0
    change = live.project.runtime.runs(changes=True)[0].id
    assert f'href="/runs/{change}"' in dana.get(f"/worklog?search={change}").text
    assert f'href="/runs/{change}"' not in live.acting(user="rita").get(f"/worklog?search={change}").text
    assert dana.get("/api/v1/log/export.csv?search=label").text.count("\r\n") == 2


def test_the_csv_names_the_approver_and_whoever_settled_the_call(live, dana):
    live.project.runtime.admin.set_rule(Rule(source="shop", operation="book_courier", requires_approval=True))
    asked = try_tool(dana, "shop.book_courier", order="A1")
    live.project.runtime.approve(asked["id"], by="omar")
    eventually(lambda: live.project.runtime.get_call(asked["id"]).status == "unknown")
    eventually(lambda: live.project.runtime.get_run(asked["run_id"]).status == "paused")
    live.project.runtime.resolve(asked["id"], happened=True, by="edith")
    (row,) = csv.DictReader(io.StringIO(dana.get("/api/v1/log/export.csv").text))
    assert (row["decided_by"], row["settled_by"]) == ("omar", "edith")
    assert row["requested_at"].endswith("+00:00")


def test_a_timeline_has_dates_and_says_what_let_a_call_through(live, dana):
    with minutes_ago(2 * 24 * 60 + 120):
        asked = live.project.runtime.call("shop.refund", {"order": "A1", "cents": 1}, agent="support")
    live.project.runtime.reject(asked.id, by="dana")
    page = dana.get(f"/runs/{asked.run_id}").text
    timeline = page.partition('<ol class="timeline">')[2].rpartition("</ol>")[0]
    dates = list(dict.fromkeys(re.findall(r"<time [^>]*>(\w+ \d+),", timeline)))
    assert "2 days later" in timeline and len(dates) == 2 and dates[0] == asked.requested_at.strftime("%b %d")
    assert "Rule: code" not in page and "own code declares" in page


DAMAGE = {
    "content": ("UPDATE events SET data = replace(data, '{', '{ ') WHERE run = ? AND seq = ?", "was changed"),
    "no JSON": ("UPDATE events SET data = '{' WHERE run = ? AND seq = ?", "was changed"),
    "emptied": ("UPDATE events SET data = NULL WHERE run = ? AND seq = ?", "was changed"),
    "status": ("UPDATE events SET status = 'odd' WHERE run = ? AND seq = ?", "was changed"),
    "type": ("UPDATE events SET type = 'odd' WHERE run = ? AND seq = ?", "was changed"),
    "time": ("UPDATE events SET at = at - 1 WHERE run = ? AND seq = ?", "was changed"),
    "deleted": ("DELETE FROM events WHERE run = ? AND seq = ?", "is missing"),
    "cut off": ("DELETE FROM events WHERE run = ? AND seq >= ?", "is missing"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_breaks_no_page_and_is_shown_at_its_event(live, dana, kind):
    query, words = DAMAGE[kind]
    ok(dana.post("/api/v1/log/verification"))
    runs = {}
    for seq in (1, 2, 4, 5):
        script(live.project, call("refund", order="A1", cents=seq))
        runs[seq] = ask(dana, "paused", "Refund A1", conversation=f"c{seq}")["id"]
    for seq, run in runs.items():
        live.app_state.store.db.write(lambda sql: sql.execute(query, (run, seq)))  # noqa: B023
        page = dana.get(f"/runs/{run}").text
        assert "does not verify for this run" in page, seq
        assert f"This event {words}" in page.partition(f'id="seq-{seq}"')[2].partition("</li>")[0], seq
        for address in ("/", "/worklog"):
            assert "The log does not verify" in dana.get(address).text
        assert f'href="/runs/{run}#seq-{seq}"' in dana.get("/worklog").text
        assert ">damaged<" in dana.get(f"/worklog?show=runs&search={run}").text
        others = ["/approvals", "/agents", "/agents/support", f"/agents/support?conversation=c{seq}", "/tools"]
        others += ["/api/v1/calls", "/api/v1/log/export.csv", "/metrics"]
        assert [address for address in others if dana.get(address).status_code != 200] == []
    assert ok(dana.post("/api/v1/log/verification"))["ok"] is False


def test_a_listing_that_meets_damage_says_so_without_a_new_verification(live, dana):
    made = try_tool(dana, "shop.find_order", order="A1")
    assert ok(dana.post("/api/v1/log/verification"))["ok"]
    live.app_state.store.db.write(lambda sql: sql.execute("UPDATE events SET data = '{}' WHERE seq = 2"))
    page = dana.get("/worklog").text
    assert "The log does not verify" in page and f'href="/runs/{made["run_id"]}#seq-2"' in page
    assert ">damaged<" in dana.get("/worklog?show=changes").text


def test_an_erased_or_waiting_run_is_not_called_damaged(live, dana):
    script(live.project, "Hello.", call("refund", order="A1", cents=1))
    erased = ask(live.acting(user="rita"), "completed")
    live.project.runtime.erase("rita")
    for run in (erased, ask(dana, "paused")):
        assert "does not verify" not in dana.get(f"/runs/{run['id']}").text
