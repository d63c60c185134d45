"""What the inbox counts, shows and refuses, without a browser."""

import re

import pytest

from sayso import Rule
from sayso.testing import call
from tests.kit import pass_time
from tests.server.kit import CRM, ask, done, eventually, ok, reaches, refused, script, try_tool

FRONT_DESK = '[sources.desk]\nkind = "agent"\nagent = "support"\n[agents.front]\nrole = "operator"\ntools = ["desk.*"]'


def waiting(live, tool="refund", agent="support", **arguments):
    return live.project.runtime.call(f"shop.{tool}", arguments, agent=agent, user="mei", background=True).id


def cards(page):
    return re.findall(r'<article class="card decision" id="(\w+)"', page.text)


def test_totals_order_filters_and_pages(start_server, location):
    live = start_server('[agents.billing]\nrole = "operator"\ntools = ["shop.*"]', store=location)
    dana, omar = live.acting(user="dana"), live.acting(user="omar")
    refunds = [waiting(live, order=f"A{number}", cents=1) for number in range(27)]
    closing = waiting(live, "close_account", "billing", customer=7)
    page = omar.get("/approvals")
    assert (cards(page), "27 waiting" in page.text) == (refunds[:25], True)
    assert [ok(each.get("/poll"))["waiting"] for each in (dana, omar)] == [28, 27]
    assert "billing" not in page.text
    for query in ("agent=billing", "tool=shop.close_account"):
        filtered = dana.get(f"/approvals?{query}")
        assert (cards(filtered), "1 of 28 waiting" in filtered.text) == ([closing], True)
        assert "No waiting call matches" in omar.get(f"/approvals?{query}").text
        assert ok(dana.get(f"/api/v1/approvals?{query}"))["total"] == 1

    for order, expected in (("oldest", refunds), ("newest", refunds[::-1])):
        first = ok(omar.get("/api/v1/approvals", params={"order": order, "limit": 20}))
        rest = ok(omar.get("/api/v1/approvals", params={"order": order, "before": first["next"]}))
        assert [each["call"]["id"] for each in first["items"] + rest["items"]] == expected
        assert (first["total"], rest["total"], rest["next"]) == (27, 27, None)

    second_page = re.search(r'rel="next" href="(.*?)"', page.text)[1]
    assert cards(omar.get(second_page)) == refunds[25:]
    for each in refunds[25:]:
        ok(omar.post(f"/api/v1/calls/{each}/reject"))
    assert cards(omar.get(second_page, follow_redirects=True)) == refunds[:25]


def test_an_approver_lands_on_the_inbox(live):
    omar, rita = live.acting(user="omar"), live.acting(user="rita")
    assert [each.get("/").headers["Location"] for each in (omar, rita)] == ["/approvals", "/agents"]
    script(live.project, call("ask_user", question="Which?"))
    ask(rita, "paused")
    assert rita.get("/").headers["Location"] == "/approvals"


def test_a_decision_on_an_earlier_wait_is_refused(live, dana):
    live.project.runtime.admin.set_rule(Rule(source="shop", operation="book_courier", requires_approval=True))
    address = f"/api/v1/calls/{waiting(live, 'book_courier', order='A1')}"

    def version(after=0):
        def listed():
            return [
                found
                for each in ok(dana.get("/api/v1/approvals"))["items"]
                if (found := each["call"]["version"]) > after
            ]

        return eventually(listed)[0]

    asked = version()
    for verb, body in (("approve", {}), ("reject", {}), ("submit", {"result": 1})):
        refused(dana.post(f"{address}/{verb}", json={"version": asked + 1, **body}), 409)
    ok(dana.post(f"{address}/approve", json={"version": asked}))
    lost = version(asked)
    ok(dana.post(f"{address}/resolve", json={"version": lost, "happened": False}))
    lost_again = version(lost)
    assert "moved on" in refused(dana.post(f"{address}/resolve", json={"version": lost, "happened": False}), 409)
    assert version() == lost_again


def test_an_approver_sees_what_led_to_a_call_and_what_came_of_it(live, dana):
    mei, omar = live.acting(agent="support", user="mei"), live.acting(user="omar")
    script(live.project, "Something else.")
    ask(mei, "completed", "Another matter", conversation="other")
    turns = call("find_order", order="A1"), "Shall I refund it?", call("refund", order="A1", cents=5), "Done."
    script(live.project, *turns)
    ask(mei, "completed", "My chair broke", conversation="c")
    run = ask(mei, "paused", "Yes please", conversation="c")
    page, refund = omar.get("/approvals").text, run["pending"][0]["id"]
    places = [page.rindex(text) for text in ("My chair broke", "Office chair", "Shall I refund it?", "Yes please")]
    assert places == sorted(places)
    assert "Another matter" not in page and "internal-41" not in page

    shown = re.search(r'data-follows="(.*?)"', page)[1]
    assert ok(omar.get("/poll", params={"run": shown}))["stale"] == []
    ok(omar.post(f"/api/v1/calls/{refund}/approve"))
    refused(dana.post(f"/api/v1/calls/{refund}/reject"), 409)
    reaches(mei, run["id"], "completed")
    assert [(each["id"], each["status"]) for each in ok(omar.get("/api/v1/approvals/decided"))] == [(refund, "ok")]
    assert ok(dana.get("/api/v1/approvals/decided")) == []
    assert "Refunded 0.05 EUR" in omar.get("/approvals/decided").text
    assert ok(omar.get("/poll", params={"run": shown}))["stale"] == [shown]
    assert done(live.project) == ["refund A1 5 other"]

    rita = live.acting(user="rita")
    assert ok(rita.get("/poll", params={"run": shown}))["stale"] == []
    for address in (f"/approvals/{refund}/card", f"/approvals?call={refund}"):
        assert rita.get(address).status_code == 404


def test_a_called_agents_approver_does_not_read_an_agent_that_is_closed_to_them(start_server):
    live = start_server(FRONT_DESK)
    script(live.project, call("support", prompt="Refund A1"), agent="front")
    script(live.project, call("refund", order="A1", cents=1))
    ask(live.acting(agent="front", user="mei"), "paused", "My chair broke", agent="front")
    admins, operators = (live.acting(user=name).get("/approvals").text for name in ("dana", "omar"))
    assert ("My chair broke" in admins, "My chair broke" in operators, "Refund A1" in operators) == (True, False, True)


def test_an_unknown_outcomes_card_has_the_summary_the_id_and_the_key(live, dana):
    courier = waiting(live, "book_courier", order="C1")
    page = dana.get("/approvals").text
    assert "Call shop.book_courier with order=&#34;C1&#34;</h2>" in page
    for label in ("Call id", "Idempotency key"):
        assert re.search(f"{label}</dt><dd[^>]*>{courier}<", page)


FLAKY = '''
from sayso import tool


@tool(severity="destructive", requires_approval=False)
def pay(invoice: str) -> str:
    """Pay an invoice."""
    if invoice == "broken":
        raise OSError("reset")
    return "Paid"
'''


@pytest.fixture
def bank(start_server, tmp_path, location):
    (tmp_path / "bank.py").write_text(FLAKY)
    more = (
        '[sources.bank]\nkind = "python"\nmodule = "../bank.py"\n[agents.clerk]\nrole = "operator"\ntools = ["bank.*"]'
    )
    return start_server(more, store=location)


def test_an_uncertain_call_is_listed_and_shown_to_the_approver_of_the_next_attempt(bank):
    dana = bank.acting(user="dana")
    first, second = (
        bank.project.runtime.call("bank.pay", {"invoice": "broken"}, agent="clerk", user="mei").id for _ in range(2)
    )
    page = dana.get("/approvals")
    assert cards(page) == [first, second]
    assert "Failed, but may have acted" in page.text
    assert re.search(f"(?s)An earlier attempt may have taken effect.*{first}", page.text)
    assert cards(bank.acting(user="omar").get("/approvals")) == []
    ok(dana.post(f"/api/v1/calls/{first}/resolve", json={"happened": True}))
    page = dana.get("/approvals")
    assert (cards(page), "An earlier attempt took effect" in page.text) == ([second], True)


def test_an_uncertain_call_leaves_the_inbox_after_a_day(bank, monkeypatch):
    dana, failed = bank.acting(user="dana"), bank.project.runtime.call("bank.pay", {"invoice": "broken"}, agent="clerk")
    page = dana.get("/approvals")
    assert (cards(page), "Its caller resumes it" in page.text) == ([failed.id], False)  # its run has ended
    pass_time(monkeypatch, 86401)
    assert cards(dana.get("/approvals")) == []


def test_a_repeat_says_so(bank):
    dana = bank.acting(user="dana")
    script(bank.project, call("pay", invoice="7"), call("pay", invoice="7"), agent="clerk")
    run = bank.project.agents["clerk"].run("Pay it")
    assert re.search(f"(?s)This repeats a call that succeeded.*Paid.*{run.calls[0].id}", dana.get("/approvals").text)


def test_a_remote_tools_call_is_checked_when_it_is_approved(start_server):
    live = start_server(CRM + '[[rules]]\nsource = "crm"\noperation = "merge_contacts"\nseverity = "destructive"')
    dana = live.acting(user="dana")
    merge = try_tool(dana, "crm.merge_contacts", keep="a", drop="b")
    live.project.runtime.admin.set_rule(Rule(source="crm", operation="merge_contacts", deny_when="args.drop == 'b'"))
    assert "Policy denies" in refused(dana.post(f"/api/v1/calls/{merge['id']}/approve"), 403)


@pytest.mark.parametrize("names_version", [False, True])
def test_a_decision_does_not_land_on_a_later_wait_that_is_not_the_deciders(live, monkeypatch, names_version):
    runtime = live.project.runtime
    runtime.admin.set_rule(Rule(source="shop", operation="print_label", requires_approval=True))
    live.accounts.change_user("edith", agents=["support"], by="test")
    label = runtime.call("shop.print_label", {"order": "A1"}, agent="support", user="mei")

    async def move_on(*_):
        """After the editor's rights for the approval were checked, the call comes to wait for its result."""
        await runtime.aapprove(label.id, by="dana")
        await runtime.aresume(label.run_id)

    monkeypatch.setattr("sayso.services.inbox.remember_decision", move_on)
    body = {"result": "Printed", "version": label.version + 3 if names_version else None}
    refused(live.acting(user="edith").post(f"/api/v1/calls/{label.id}/submit", json=body), 409)
    later = runtime.get_call(label.id)
    assert (later.waits_for, later.version) == ("external", label.version + 3)


def test_an_erased_call_leaves_the_inbox_of_its_agents_operators(live, dana):
    omar, courier = live.acting(user="omar"), waiting(live, "book_courier", order="C1")
    assert cards(omar.get("/approvals")) == [courier]
    live.project.runtime.cancel(live.project.runtime.get_call(courier).run_id)
    assert cards(omar.get("/approvals")) == [courier]
    live.project.runtime.erase("mei")
    assert "Nothing waits for you" in omar.get("/approvals").text
    assert cards(dana.get("/approvals")) == [courier]


@pytest.mark.parametrize("tool", ["refund", "book_courier"])
def test_a_call_whose_last_event_is_deleted_cannot_be_decided_and_stops_counting(live, dana, tool):
    arguments = {"order": "A1", "cents": 1} if tool == "refund" else {"order": "A1"}
    damaged = live.project.runtime.call(f"shop.{tool}", arguments, agent="support")
    assert ok(dana.get("/poll"))["waiting"] == 1
    query = "DELETE FROM events WHERE run = ? AND seq = (SELECT seq FROM runs WHERE id = run)"
    live.app_state.store.db.write(lambda sql: sql.execute(query, (damaged.run_id,)))
    page = dana.get("/approvals")
    assert (cards(page), "Its run is damaged" in page.text, ok(dana.get("/poll"))["waiting"]) == ([], True, 0)
    for verb, body in (("approve", {}), ("reject", {}), ("resolve", {"happened": False})):
        assert "is damaged" in refused(dana.post(f"/api/v1/calls/{damaged.id}/{verb}", json=body), 409)


def test_an_uncertain_call_is_listed_once(bank):
    dana = bank.acting(user="dana")
    try_tool(dana, "bank.pay", invoice="broken")
    assert len(ok(dana.get("/api/v1/calls?status=failed,uncertain"))["items"]) == 1


def test_a_call_is_not_approved_while_its_tool_is_off_for_the_agent_that_called_its_agent(start_server):
    live = start_server(FRONT_DESK)
    script(live.project, call("support", prompt="Refund A1"), agent="front")
    script(live.project, call("refund", order="A1", cents=1))
    dana = live.acting(user="dana")
    (refund,) = ask(dana, "paused", agent="front")["pending"]
    live.project.runtime.admin.switch("front", "shop.refund", False)
    assert "switched off for the agent front" in refused(dana.post(f"/api/v1/calls/{refund['id']}/approve"), 403)
