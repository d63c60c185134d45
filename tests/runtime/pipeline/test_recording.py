"""What the pipeline records of a refusal, a request for approval, a start and an outcome. An audit reads all of it."""

import asyncio
from dataclasses import replace
from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import Field

from sayso import Budget, Forbidden, Image, Limits, OutcomeUnknown, Question, Result, Rule, tool
from sayso.core.shield import Alarm, Stage
from sayso.store import leases
from sayso.testing import call
from sayso.tools import operations_of
from tests.kit import pass_time, scripted
from tests.runtime.pipeline.test_deduplication import Bank, pay
from tests.runtime.pipeline.test_running import Objecting, ending_in
from tests.runtime.test_approved_settings import pay as pay_with_settings
from tests.runtime.test_unmatched_rules import Listed


class NoPayments:
    name, stages = "no payments", (Stage.ARGUMENTS,)

    def check(self, content):
        return Alarm("block", f"It calls {content.tool}.")


def recorded(runtime, made):
    return runtime.store.state(made.run_id).calls[made.id]


def policy_version(runtime):
    return runtime.store.read(runtime.catalog.read_config).policy.version


def rule(**keys):
    return {"rules": [Rule(source="local", operation="pay", **keys)]}


@pytest.mark.parametrize(
    ("options", "sent", "status", "by_rule", "text"),
    [
        ({"tools": [Bank(enabled=lambda: False).pay]}, None, "denied", "enabled", "local.pay is not enabled"),
        ({"tools": [Bank(enabled=lambda: 1 / 0).pay]}, None, "denied", "enabled", "whether it is enabled failed"),
        ({"tools": [replace(*operations_of(Bank().pay), parse=lambda _: 1 / 0)]}, None, "invalid", "", "checked"),
        ({"tools": [pay_with_settings], **rule(requires_approval=False)}, None, "failed", "settings", "key"),
        ({"shields": [NoPayments()]}, None, "blocked", "shield", "It calls local.pay"),
        ({"limits": Limits(argument_bytes=5)}, None, "invalid", "limits", "larger than 5 bytes"),
        ({"limits": Limits(argument_depth=1)}, '{"cents": [1]}', "invalid", "limits", "deeper than 1 levels"),
        ({"limits": Limits(argument_depth=1)}, "[[", "invalid", "", "must be one valid JSON object"),
        ({}, '{"cents": "many"}', "invalid", "", "cents"),
        ({}, '{"cents": 1, "currency": "first-key"}', "blocked", "secrets", "value of a secret"),
        (rule(tier_grants=[]), None, "denied", "local.pay", "local.pay"),
        (rule(deny_when="args.cents > 1"), None, "denied", "local.pay", "args.cents > 1"),
        (rule(limits=[{"max": 1, "sum": "args.cents", "per": "1h"}]), None, "limited", "local.pay", "too large ever"),
        (rule(requires_approval=True, separate_approver=True), None, "denied", "local.pay", "nobody is named"),
    ],
)
def test_a_refusal_names_its_cause_its_rule_and_the_policy(open_runtime, options, sent, status, by_rule, text):
    runtime = open_runtime(**{"tools": [Bank().pay], **options})
    runtime.admin.set_secret("bank", "first-key")
    made = runtime.call("pay", sent or {"cents": 2}, role="operator")
    assert (made.status, made.rule, made.policy) == (status, by_rule, by_rule and policy_version(runtime))
    assert text in made.content and "None" not in made.content


def test_a_call_past_the_budget_names_the_budget(runtime, shop):
    look = call("get_order", order="A")
    _, refused = scripted(runtime, [shop], [look, look], "Done", budget=Budget(calls=1)).run("Go").calls
    assert (refused.status, refused.rule, "budget of 1 calls" in refused.content) == ("limited", "budget", True)


def test_an_approval_that_is_too_old_names_the_rule_that_asked_for_it(open_runtime, monkeypatch):
    runtime = open_runtime(tools=[Bank().pay], limits=Limits(approval_wait="1h"), **rule(requires_approval=True))
    runtime.approve((waiting := pay(runtime)).id, by="dana")
    pass_time(monkeypatch, 3601)
    (made,) = runtime.resume(waiting.run_id).calls
    assert (made.status, made.rule, "approval expired" in made.content) == ("rejected", "local.pay", True)


def test_an_approved_call_is_recorded_from_its_request_to_its_outcome(open_runtime):
    bank = Bank(idempotent=True, describe_action=lambda cents: f"Pay {cents}")
    runtime = open_runtime(tools=[bank.pay], limits=Limits(approval_wait="1h"), **rule(requires_approval=True))
    (operation,), version = operations_of(bank.pay), policy_version(runtime)
    waiting = pay(runtime, "40", agent="desk")
    assert (waiting.rule, waiting.policy, waiting.summary) == ("local.pay", version, "Pay 40")
    assert (waiting.schema, waiting.grants) == (operation.schema, ("editor", "operator"))
    assert (waiting.agent, waiting.user, waiting.waits_for, waiting.content) == ("desk", "u1", "approval", None)
    assert 3600 <= (waiting.expires_at - waiting.requested_at).total_seconds() < 3660
    assert runtime.approve(waiting.id, by="dana").content is None
    (made,) = runtime.resume(waiting.run_id).calls
    assert (made.decided_by, made.settled_by, made.error, made.schema, made.expires_at) == ("dana", *[None] * 4)
    assert (made.rule, made.policy, made.idempotency_key) == ("local.pay", version, made.id)
    assert 0 < made.latency_ms < 60_000 and bank.keys == [made.id]
    started = recorded(runtime, made).started
    assert (started.arguments, started.severity) == ({"cents": 40, "currency": "EUR"}, "mutating-recoverable")
    assert (started.definition, started.process) == (operation.version, leases.this_process())
    assert (started.tool, started.idempotent, started.idempotency_key) == ("local.pay", True, None)


@pytest.mark.parametrize("action", ["flag", "block"])
def test_a_shields_alarm_is_recorded(open_runtime, action):
    result = Result("suspect", audit={"rows": 1}, sources=["crm://1"])
    runtime = open_runtime(tools=[ending_in(result, "read-only")], shields=[Objecting(action)])
    made = runtime.call("act")
    (alarm,) = (entry.event for entry in runtime.store.events(made.run_id) if entry.type == "flagged")
    assert (alarm.call, alarm.tool, alarm.shield, alarm.stage) == (made.id, "local.act", "objecting", "result")
    assert (alarm.action, alarm.reason, made.audit) == (action, "It is suspect.", {"rows": 1})
    assert made.status == ("ok" if action == "flag" else "blocked")


@pytest.mark.parametrize(
    ("outcome", "severity", "options", "status", "by_rule", "text"),
    [
        (OSError("Why"), "read-only", {}, "failed", None, "internal error"),
        (OSError("Why"), "mutating-recoverable", {}, "failed", None, "internal error. "),
        (OSError("Why"), "mutating-recoverable", {"reconcile": lambda: False}, "failed", "reconcile", "internal"),
        (OSError("Why"), "mutating-recoverable", {"reconcile": lambda: True}, "ok", "reconcile", "took effect"),
        (OutcomeUnknown("Why"), "read-only", {}, "failed", None, "The call failed. Why"),
        (OutcomeUnknown("Why"), "mutating-recoverable", {}, "unknown", None, "is unknown. Why"),
    ],
)
def test_an_error_is_recorded_with_its_traceback(open_runtime, outcome, severity, options, status, by_rule, text):
    runtime = open_runtime(tools=[ending_in(outcome, severity, **options)])
    made = runtime.call("act", role="editor")
    assert (made.status, recorded(runtime, made).ended.rule or None) == (status, by_rule)
    assert text in made.content and f"{type(outcome).__name__}: Why" in made.error


@pytest.mark.parametrize("severity", ["read-only", "mutating-recoverable"])
def test_a_timeout_is_recorded_with_its_length(open_runtime, severity):
    @tool(severity=severity, timeout=0.01)
    async def hang() -> None:
        """Hang."""
        await asyncio.Future()

    made = (runtime := open_runtime(tools=[hang])).call("hang", role="editor")
    assert "longer than 0.01 seconds" in made.content and recorded(runtime, made).ended.late is None


def test_a_tool_that_the_agent_lacks_is_denied_by_that_rule(open_runtime, shop):
    (made,) = scripted(open_runtime(tools=[shop]), [], call("local.add_note", text="a"), "Done").run("Go").calls
    assert (made.status, made.rule, "There is no tool" in made.content) == ("denied", "the agent's tools", True)


@pytest.mark.parametrize(
    ("name", "kept"), [("no\x1bthing", "nothing"), ("x" * 201, "x" * 200), ("\n" + "x" * 201, "x" * 199)]
)
def test_an_unknown_name_is_recorded_short_and_printable(runtime, shop, name, kept):
    assert scripted(runtime, [shop], call(name), "Done").run("Go").calls[0].tool == kept


def test_an_external_call_is_rejected_only_with_a_tier_that_its_tool_grants(open_runtime):
    waiting = pay(runtime := open_runtime(tools=[Bank(external=True).pay]))
    with pytest.raises(Forbidden, match="needs the tier editor or operator"):
        runtime.reject(waiting.id, by="rita", tier="reader")


def test_a_question_that_cannot_be_stored_is_an_error_of_its_tool(open_runtime):
    made = pay(open_runtime(tools=[Bank(Question("Sure?", state=object())).pay]))
    assert (made.status, made.uncertain) == ("failed", True)


def test_a_long_summary_is_cut(open_runtime):
    runtime = open_runtime(tools=[Bank(severity="destructive").pay])
    summary = runtime.call("pay", {"cents": 1, "currency": "x" * 600}, role="operator").summary
    assert summary.endswith("x…") and len(summary) < 530


def test_a_tool_whose_enabled_fails_is_hidden_with_a_warning(runtime, caplog):
    def broken():
        raise OSError("No first-key.")

    runtime.admin.set_secret("bank", "first-key")
    tools = [Bank(name="one", enabled=lambda: True), Bank(name="two", enabled=broken), Bank(enabled=lambda: False)]
    agent = scripted(runtime, [each.pay for each in tools], "Done")
    agent.run("Go")
    assert [each.name for each in agent.model.requests[0].tools if "sayso" not in each.name] == ["one"]
    assert "local.two is hidden, as its `enabled` failed: OSError" in caplog.text and "first-key" not in caplog.text


def test_a_call_shows_whose_it_is_and_what_came_with_its_result(runtime):
    image, contexts = Image(data="aGk=", media_type="image/png"), []
    result = Result("Found", sources=["crm://1"], images=[image], untrusted=True)
    act = ending_in(result, "read-only", enabled=lambda ctx: contexts.append(ctx) or True)
    made = runtime.call("act", agent=scripted(runtime, [act], owner="acme"), user="u1")
    assert (made.tool, made.owner, made.sources, made.images) == ("local.act", "acme", ["crm://1"], [image])
    assert (made.untrusted, made.damaged) == ("the result of local.act", False)
    assert (contexts[-1].run_id, contexts[-1].call_id) == (made.run_id, made.id)
    assert recorded(runtime, made).requested.name == "act"


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        (Result("Fine", sources=["crm://suspect"]), {}),
        (OutcomeUnknown("suspect"), {}),
        (OSError(), {"reconcile": lambda: "suspect"}),
        (OutcomeUnknown(), {"reconcile": lambda: "suspect"}),
    ],
)
def test_an_alarm_about_anything_that_a_tool_says_names_the_call(open_runtime, outcome, options):
    runtime = open_runtime(tools=[ending_in(outcome, **options)], shields=[Objecting("flag")])
    runtime.resume((made := runtime.call("act", role="editor")).run_id)
    assert [entry.event.call for entry in runtime.store.events(made.run_id) if entry.type == "flagged"] == [made.id]


def test_a_start_keeps_a_generated_default_for_the_next_attempt(open_runtime):
    references = []

    @tool(severity="mutating-recoverable")
    def book(reference: Annotated[str, Field(default_factory=lambda: uuid4().hex)]) -> None:
        """Book."""
        references.append(reference)
        raise OutcomeUnknown

    lost = (runtime := open_runtime(tools=[book])).call("book", role="editor")
    runtime.resolve(lost.id, happened=False, by="dana")
    runtime.resume(lost.run_id)
    assert references == [lost.arguments["reference"]] * 2


def test_a_write_that_began_and_then_asked_no_longer_shows_why_it_needed_approval(open_runtime):
    runtime = open_runtime(tools=[Bank(Question("Sure?"), severity="destructive").pay])
    runtime.approve((waiting := pay(runtime)).id, by="dana")
    (asking,) = runtime.resume(waiting.run_id).pending
    assert (bool(waiting.reason), asking.reason, asking.summary) == (True, "", "Sure?")


def test_a_remote_tool_is_given_its_settings(open_runtime):
    (operation,) = operations_of(pay_with_settings)
    source = Listed()
    source.tools = [replace(operation, source="bank", origin=None, remote=True)]
    runtime = open_runtime(tools=[source], rules=[Rule(source="bank", operation="pay", requires_approval=False)])
    runtime.admin.accept("bank")
    runtime.admin.set_secret("bank", "first-key")
    runtime.set_setting("bank.pay", "key", {"secret": "bank"})
    assert runtime.call("bank.pay", {"cents": 5}, role="operator").content == "Paid 5 EUR"


def test_an_alarm_about_an_external_result_names_the_call(open_runtime):
    runtime = open_runtime(tools=[Bank(external=True).pay], shields=[Objecting("flag")])
    runtime.submit((made := pay(runtime)).id, "suspect")
    runtime.resume(made.run_id)
    assert [entry.event.call for entry in runtime.store.events(made.run_id) if entry.type == "flagged"] == [made.id]
