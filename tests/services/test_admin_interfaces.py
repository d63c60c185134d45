"""One table of administrative tasks, carried out through the command line and through the API."""

import shlex
from dataclasses import dataclass

import pytest

from sayso.core.threads import block
from sayso.runtime.admin import system_user
from sayso.services import audit, rules
from sayso.services.principal import Principal
from tests.cli.terminal import sayso
from tests.server.kit import ok

SETTINGS, RULES = "tools/shop.refund/settings", "policy/rules"
NOTE_RULE = {"source": "shop", "operation": "add_note"}


@dataclass(frozen=True)
class Task:
    """Either `changes` names the kind of thing that is changed, or `error` has words of the refusal."""

    command: str
    request: str
    body: dict | None = None
    changes: str | None = None
    error: str | None = None


def setting(arguments, query, values, **outcome):
    return Task(f"settings set shop.refund {arguments}", f"PATCH {SETTINGS}?{query}", {"values": values}, **outcome)


TASKS = [
    setting("currency NOK", "", {"currency": "NOK"}, changes="setting"),
    setting("currency USD --agent support", "agent=support", {"currency": "USD"}, changes="setting"),
    setting("notify no --agent analyst --owner x", "agent=analyst&owner=x", {"notify": False}, changes="setting"),
    setting("notify no --agent support --owner x", "agent=support&owner=x", {"notify": False}, error="not belong"),
    setting("currency GBP", "", {"currency": "GBP"}, error="is not valid"),
    setting("curency NOK", "", {"curency": "NOK"}, error="has no setting 'curency'"),
    Task("settings get shop.refund --agent support --owner x", f"GET {SETTINGS}?agent=support&owner=x", error="belong"),
    Task("settings unset shop.refund currency", f"DELETE {SETTINGS}/currency", changes="setting"),
    Task("settings unset shop.refund currency", f"DELETE {SETTINGS}/currency", error="not set at that level"),
    Task("secrets set crm", "PUT secrets/crm", {"value": "a secret value"}, changes="secret"),
    Task("secrets set a+b", "PUT secrets/a+b", {"value": "a secret value"}, error="A secret's name"),
    Task("secrets unset crm", "DELETE secrets/crm", changes="secret"),
    Task("secrets unset crm", "DELETE secrets/crm", error="There is no secret 'crm'"),
    Task("tools set-operation shop add_note --timeout 5s", f"PUT {RULES}", NOTE_RULE | {"timeout": "5s"}, "rule"),
    Task(
        "tools set-operation shop add_note --add --timeout 5s",
        f"POST {RULES}",
        NOTE_RULE | {"timeout": "5s"},
        error="already",
    ),
    Task(
        "tools set-operation shop add_note --add --no-separate-approver",
        f"POST {RULES}",
        NOTE_RULE,
        error="says nothing",
    ),
    Task(
        "tools set-operation shop add_note --deny-when args.cents>1",
        f"PUT {RULES}",
        NOTE_RULE | {"deny_when": "args.cents>1"},
        error="cents",
    ),
    Task(
        f"tools set-operation shop {'x' * 301} --timeout 5s",
        f"PUT {RULES}",
        {"source": "shop", "operation": "x" * 301, "timeout": "5s"},
        error="up to 300 characters",
    ),
    Task("tools unset-operation shop add_note", f"DELETE {RULES}/shop.add_note", changes="rule"),
    Task("tools unset-operation shop refund", f"DELETE {RULES}/shop.refund", error="remove it there"),
    Task("tools accept shpo", "GET sources/shpo/changes", error="There is no source 'shpo'"),
    Task("agents remove support", "DELETE agents/support", error="is declared in sayso.toml"),
    Task("agents remove temp", "DELETE agents/temp", changes="agent"),
    Task("agents remove temp", "DELETE agents/temp", error="There is no agent 'temp'"),
    Task("store acknowledge", "POST log/restore/acknowledge", {}, error="has lost nothing"),
]


@pytest.fixture
def project(live, monkeypatch):
    monkeypatch.chdir(live.project.folder)
    return live.project


def latest_change(project):
    return audit.list_changes(project.runtime, Principal.for_command_line(project.runtime.store), limit=1).items[0]


@pytest.mark.parametrize("interface", ["command line", "API"])
def test_each_task_has_the_same_outcome(interface, project, dana):
    def refusal_of(task):
        if interface == "command line":
            ran = sayso(*shlex.split(task.command), input="a secret value")
            return ran.err if ran.status else None
        method, path = task.request.split()
        response = dana.request(method, f"/api/v1/{path}", json=task.body)
        return None if response.is_success else response.json()["detail"]

    ok(dana.post("/api/v1/agents", json={"name": "temp"}))
    for task in TASKS:
        before, refusal, after = latest_change(project), refusal_of(task), latest_change(project)
        if task.error:
            assert task.error in (refusal or "") and after == before, (task, refusal)
        else:
            assert refusal is None and after != before, (task, refusal)
            assert (after.what, after.by) == (task.changes, "dana" if interface == "API" else system_user()), task


def test_both_say_the_same_of_every_tool(project, dana):
    sayso("tools", "set-operation", "shop", "add_note", "--approve-when", "size(args.text) > 9").ok()
    served = {tool["name"]: tool for tool in ok(dana.get("/api/v1/tools"))}
    assert [tool["tool"] for tool in sayso("tools", "list", "--json").ok().json] == list(served)
    for tool in sayso("tools", "inspect", "shop", "--json").ok().json:
        assert (tool["verdicts"], tool["rule"]) == (
            served[tool["tool"]]["tiers"],
            served[tool["tool"]]["classified_by"],
        )
    assert served["shop.add_note"]["tiers"]["editor"]["reason"].endswith("Conditions then judge each call.")
    assert not {"resolved", "state"} & served["shop.refund"].keys()


def test_what_is_said_of_a_tool_is_what_its_calls_get(project, dana):
    effects = {"ok": "allow", "pending": "ask", "denied": "deny"}
    calls = {"find_order": {"order": "A1"}, "add_note": {"text": "Hi"}, "refund": {"order": "A1", "cents": 1}}
    for name, arguments in calls.items():
        for tier, said in ok(dana.get(f"/api/v1/tools/shop.{name}"))["tiers"].items():
            made = project.runtime.call(f"shop.{name}", arguments, role=tier)
            assert effects[made.status] == said["effect"], (name, tier)


def test_both_say_why_a_misspelt_rule_stops_a_tool(project, dana):
    sayso("tools", "set-operation", "shop", "add_notes", "--requires-approval").ok()
    why = ok(dana.get("/api/v1/tools/shop.add_note"))["fault"]
    assert "shop.add_notes in the store does not apply" in why
    assert why in sayso("tools", "list").ok().out
    assert sayso("tools", "inspect", "shop", "--for-tool", "add_note", "--json").ok().json["state"] == "faulty"


def test_both_list_a_damaged_change(project, dana):
    sayso("settings", "set", "shop.refund", "currency", "NOK").ok()
    run_id = latest_change(project).run_id
    project.runtime.store.write(lambda tx: tx.execute("UPDATE events SET data = '{' WHERE run = ?", (run_id,)))
    listed, served = sayso("log", "list", "--changes", "--json").ok().json[0], ok(dana.get("/api/v1/log/changes"))
    assert (listed["run"], listed["damaged"]) == (served["items"][0]["run_id"], True) == (run_id, True)


def test_amending_a_rule_does_not_lose_a_restriction_that_was_added_meanwhile(project, dana, monkeypatch):
    sayso("tools", "set-operation", "shop", "add_note", "--timeout", "5s").ok()
    carried_over = rules._carried_over

    def dana_restricts_it(*arguments):
        ok(dana.put(f"/api/v1/{RULES}", json=NOTE_RULE | {"deny_when": "true"}))
        return carried_over(*arguments)

    monkeypatch.setattr(rules, "_carried_over", dana_restricts_it)
    sayso("tools", "set-operation", "shop", "add_note", "--idempotent").refused(1, "Someone changed")
    assert [rule.deny_when for rule in block(project.runtime.admin.astored_rules()).values()] == ["true"]
