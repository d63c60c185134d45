"""What is recorded for each way in which a tool's code can end."""

import asyncio
import threading
import time
from dataclasses import replace

import pytest

from sayso import ConfigError, Context, Image, Limits, OutcomeUnknown, Result, Rule, StoreError, ToolError, tool
from sayso.core.bounds import TooLarge
from sayso.core.errors import RemoteError, SourceError
from sayso.core.events import Tainted
from sayso.core.shield import Alarm, Stage
from sayso.core.threads import cut_off_writes
from sayso.runtime.changes import AgentChange
from sayso.runtime.pipeline.outcomes import as_result
from sayso.runtime.pipeline.run_context import current_context
from sayso.store import Journal
from sayso.testing import call
from sayso.tools import operations_of
from tests.kit import scripted, statuses
from tests.runtime.pipeline.test_deduplication import Bank, pay
from tests.runtime.pipeline.test_gates import Meanwhile
from tests.runtime.pipeline.test_side_effects import ledger_tool
from tests.runtime.test_unmatched_rules import Listed


def ending_in(outcome, severity="mutating-recoverable", **options):
    @tool(severity=severity, **options)
    async def act():
        """Act."""
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return act


class Objecting:
    """A shield that objects to results which hold the word "suspect"."""

    name, stages = "objecting", (Stage.RESULT,)

    def __init__(self, action):
        self.action = action

    def check(self, content):
        return Alarm(self.action, "It is suspect.") if "suspect" in content.text else None


@pytest.mark.parametrize(
    ("outcome", "severity", "status", "uncertain"),
    [
        (Result("Unscreened"), "mutating-recoverable", "ok", False),
        (Result.fail("Unscreened"), "mutating-recoverable", "failed", False),
        (ToolError("Unscreened"), "mutating-recoverable", "failed", False),
        (RemoteError("Unscreened"), "mutating-recoverable", "failed", True),
        (RemoteError("Unscreened"), "read-only", "failed", False),
        (OutcomeUnknown("Unscreened"), "mutating-recoverable", "unknown", False),
    ],
)
async def test_a_cancel_during_the_shields_keeps_what_is_known_of_the_call(
    runtime, outcome, severity, status, uncertain
):
    async def cancel():
        task.cancel()
        await asyncio.Event().wait()

    agent = scripted(runtime, [ending_in(outcome, severity)], call("act"), shields=[Meanwhile(cancel, Stage.RESULT)])
    task = asyncio.ensure_future(agent.arun("Go"))
    await asyncio.wait([task])
    (made,) = runtime.calls()
    assert (task.cancelled(), made.status, made.uncertain) == (True, status, uncertain)
    assert runtime.store.state(made.run_id).calls[made.id].ended.unchanged is (status == "failed" and not uncertain)
    assert "Unscreened" not in made.content and "None" not in made.content


@pytest.mark.parametrize("result", [Result("suspect", sources=["crm://1"]), Result("Fine", sources=["crm://suspect"])])
def test_shields_see_a_results_content_and_its_sources(open_runtime, result):
    def made(action):
        return open_runtime(tools=[ending_in(result, "read-only")], shields=[Objecting(action)]).call("act")

    assert (made("block").status, made("block").sources) == ("blocked", [])
    assert "flagged" in made("flag").untrusted


def test_a_failure_whose_text_is_withheld_is_not_reported_as_done(open_runtime):
    runtime = open_runtime(tools=[ending_in(Result.fail("suspect"))], shields=[Objecting("block")])
    made = runtime.call("act", role="editor")
    assert (made.status, "carried out" in made.content) == ("failed", False)


def test_a_reconciled_result_that_is_withheld_names_the_shield(open_runtime):
    act = ending_in(OSError(), reconcile=lambda: "suspect")
    made = open_runtime(tools=[act], shields=[Objecting("block")]).call("act", role="editor")
    assert (made.status, made.rule, "OSError" in made.error) == ("ok", "shield", True)


def test_an_audit_is_stored_as_json(open_runtime):
    made = open_runtime(tools=[ending_in(Result("a", audit=("b",)), "read-only")]).call("act")
    assert made.audit == ["b"]


def test_a_read_that_was_lost_and_then_fails_is_not_uncertain(open_runtime):
    runtime = open_runtime(tools=[Bank(StoreError("Killed."), ToolError("No."), severity="read-only").pay])
    with pytest.raises(StoreError):
        pay(runtime)
    (made,) = runtime.resume(runtime.runs()[0].id).calls
    assert (made.status, made.uncertain) == ("failed", False)


def test_a_run_stays_as_it_is_while_the_source_of_an_approved_call_is_down(open_runtime):
    source, rule = Listed(), Rule(source="bank", operation="credit", requires_approval=True)
    runtime = open_runtime(tools=[source], rules=[rule])
    waiting = runtime.call("bank.credit", {"cents": 1}, role="operator")
    runtime.approve(waiting.id, by="dana")
    source.down = True
    with pytest.raises(SourceError, match="stays as it is"):
        runtime.resume(waiting.run_id)
    source.down = False
    assert statuses(runtime.resume(waiting.run_id)) == ["ok"]


def test_a_lost_write_is_not_closed_by_switching_its_tool_off(open_runtime):
    runtime = open_runtime(tools=[Bank(OutcomeUnknown()).pay])
    agent = scripted(runtime, [], call("pay", cents=1))
    runtime.admin.switch("agent", "local.pay", True)
    run = agent.run("Pay")
    runtime.admin.switch("agent", "local.pay", False)
    with pytest.raises(ConfigError, match="needs the tool"):
        agent.resume(run.id)


@pytest.mark.parametrize(
    ("error", "certain_errors", "content", "uncertain"),
    [
        (RemoteError("No.", reported=True), True, "No.", False),
        (RemoteError("No.", reported=True), False, "No.", True),
        (RemoteError("No."), True, "No.", True),
        (RemoteError("No.", result=Result({"code": 7})), False, {"code": 7}, True),
    ],
)
def test_a_remote_error_is_certain_only_if_a_trusted_tool_reported_it(
    open_runtime, error, certain_errors, content, uncertain
):
    source = Listed()
    source.tools = [replace(*operations_of(ending_in(error)), source="bank", remote=True, origin=None)]
    errors = {"errors": "certain"} if certain_errors else {}
    rule = Rule(source="bank", operation="act", severity="mutating-recoverable", **errors)
    runtime = open_runtime(tools=[source], rules=[rule])
    runtime.admin.accept("bank")
    made = runtime.call("bank.act", role="editor")
    assert (made.status, made.content, made.uncertain) == ("failed", content, uncertain)
    assert made.rule != "reconcile"


@pytest.mark.parametrize(
    ("handling", "content"),
    [("none", "cancelled before this call finished"), ("returns", "Carried on"), ("raises", "Gave up")],
)
async def test_a_cancel_during_a_read_stops_the_run_whatever_the_tool_does(runtime, shop, handling, content):
    @tool(severity="read-only")
    async def look() -> str:
        """Be cancelled."""
        task.cancel()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            if handling == "none":
                raise
        if handling == "raises":
            raise ToolError("Gave up")
        return "Carried on"

    task = asyncio.ensure_future(scripted(runtime, [look, shop], call("look"), call("add_note", text="a")).arun("Go"))
    await asyncio.wait([task])
    assert (task.cancelled(), shop.done) == (True, []) and content in runtime.calls()[0].content


@pytest.mark.parametrize(("cut_off", "stopped"), [(True, False), (False, True)])
def test_a_write_that_was_cut_off_is_not_known_to_have_stopped(open_runtime, cut_off, stopped):
    @tool(severity="mutating-recoverable")
    async def transfer() -> None:
        """Be cancelled, as when the event loop shuts down, or get no answer."""
        if cut_off:
            asyncio.current_task().cancel()
            await asyncio.sleep(1)
        raise OutcomeUnknown

    made = (runtime := open_runtime(tools=[transfer])).call("transfer", role="editor")
    assert runtime.store.state(made.run_id).calls[made.id].ended.stopped is stopped
    assert ("It was cut off." if cut_off else "No answer came.") in made.content


@pytest.mark.parametrize(
    ("error", "answer", "status"),
    [(OSError(), True, "ok"), (OSError(), False, "failed"), (OutcomeUnknown(), True, "ok")],
)
def test_what_reconcile_says_settles_a_call(open_runtime, error, answer, status):
    bank = Bank(error, reconcile=lambda: answer)
    runtime = open_runtime(tools=[bank.pay])
    (made,) = runtime.resume(pay(runtime).run_id).calls
    assert (made.status, len(bank.keys), made.rule == "reconcile") == (status, 1, isinstance(error, OSError))
    assert not answer or "took effect" in made.content


def test_a_reconcile_that_fails_is_logged_and_leaves_the_call_uncertain(open_runtime, caplog):
    made = pay(open_runtime(tools=[Bank(OSError(), reconcile=lambda: 1 / 0).pay]))
    assert made.uncertain and "may have taken effect" in made.content and "ZeroDivisionError" in caplog.text


def test_one_result_of_a_trusted_tool_can_be_untrusted(open_runtime):
    made = open_runtime(tools=[ending_in(Result("A review", untrusted=True), "read-only")]).call("act")
    assert made.untrusted == "the result of local.act"


def test_a_write_whose_thread_outlives_its_timeout_is_not_known_to_have_stopped(open_runtime):
    release = threading.Event()
    runtime = open_runtime(tools=[ledger_tool(release.wait, timeout=0.01)])
    made = runtime.call("pay", {"order": "A"}, role="editor")
    release.set()
    assert (made.status, runtime.store.state(made.run_id).calls[made.id].ended.stopped) == ("unknown", False)


def test_only_a_model_gets_a_preview_of_a_long_result(open_runtime):
    runtime = open_runtime(tools=[act := ending_in("x" * 20, "read-only")], limits=Limits(result_characters=10))
    made = [runtime.call("act"), *scripted(runtime, [act], call("act"), "Done").run("Go").calls]
    assert [runtime.store.state(each.run_id).calls[each.id].ended.preview for each in made] == [None, 10]


def test_a_lost_outcome_is_told_with_the_tools_own_words(open_runtime):
    runtime = open_runtime(tools=[Bank(OutcomeUnknown("The line went dead.")).pay])
    lost = pay(runtime)
    assert "The line went dead." in lost.content
    assert pay(runtime).reason == f"The same call may have taken effect already ({lost.id})."


def test_a_process_that_is_shutting_down_starts_no_tool_of_a_background_run(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    runtime.store.draining = True
    made = runtime.call("add_note", {"text": "a"}, role="editor", background=True)
    assert (made.status, shop.done) == ("queued", [])


def test_a_lost_outcome_that_no_exception_caused_has_no_traceback(open_runtime):
    release = threading.Event()
    made = open_runtime(tools=[ledger_tool(release.wait, timeout=0.01, reconcile=lambda: None)]).call(
        "pay", {"order": "A"}, role="editor"
    )
    release.set()
    assert (made.status, made.error) == ("unknown", None)


def test_what_a_returned_generator_raises_is_not_told_to_the_caller(open_runtime):
    def rows():
        yield 1
        raise OSError("db-7.internal is down")

    def told(value):
        return open_runtime(tools=[ending_in(value, "read-only")]).call("act").content

    assert told(rows()) == "The tool failed with an internal error."
    assert "base64" in told(Result("a", images=[Image(b"png")]))


def test_every_approved_call_needs_its_tool_though_an_earlier_one_is_switched_off(open_runtime, shop):
    bank = Bank(requires_approval=True)
    turn = [call("pay", cents=1), call("refund", order="A", cents=1)]
    run = scripted(runtime := open_runtime(), [bank.pay, shop], turn).run("Go")
    for waiting in run.pending:
        runtime.approve(waiting.id, by="dana")
    runtime.admin.switch("agent", "local.pay", False)
    with pytest.raises(ConfigError, match=r"needs the tool local\.refund"):
        scripted(open_runtime(), []).resume(run.id)


async def test_a_call_is_judged_again_if_its_stored_agent_changes_just_before_the_start(runtime):
    judged, change = [], AgentChange("desk", {"role": "editor"})
    bank = Bank(enabled=lambda ctx: judged.append(ctx.call_id) or True)
    agent = scripted(runtime, [bank.pay], name="desk", shields=[Meanwhile(lambda: runtime.admin.achange(change))])
    made = await runtime.acall("pay", {"cents": 1}, agent=agent)
    assert (made.status, judged) == ("ok", [made.id] * 2)


def test_a_clock_that_jumps_ahead_expires_no_approval(runtime, shop, monkeypatch):
    agent, time_ns = scripted(runtime, [shop], call("refund", order="A", cents=1)), time.time_ns
    run = agent.run("Go")
    monkeypatch.setattr(time, "time_ns", lambda: time_ns() + 365 * 86_400 * 10**9)
    assert statuses(agent.resume(run.id)) == ["pending"]


async def test_a_run_is_the_current_one_only_while_its_tool_runs(open_runtime):
    await open_runtime(tools=[ending_in("Done", "read-only")]).acall("act")
    assert current_context.get(None) is None


def test_reconcile_is_not_asked_about_an_error_that_is_certain(open_runtime):
    rule = Rule(source="local", operation="pay", errors="certain")
    assert pay(open_runtime(tools=[Bank(OSError(), reconcile=lambda: True).pay], rules=[rule])).status == "failed"


@pytest.mark.parametrize("part", [{"images": [Image("x" * 60)]}, {"sources": ["x" * 60]}, {"audit": "x" * 60}])
def test_every_part_of_a_result_counts_towards_its_size(open_runtime, part):
    runtime = open_runtime(tools=[ending_in(Result("x" * 60, **part), "read-only")], limits=Limits(result_bytes=100))
    assert "larger than 100" in runtime.call("act").content


def test_a_state_that_cannot_be_kept_is_noted_with_its_call(open_runtime):
    @tool(severity="read-only")
    def remember(ctx: Context) -> None:
        """Put too much in the state."""
        ctx.state["notes"] = "x" * 200

    made = open_runtime(tools=[remember], limits=Limits(state_bytes=100)).call("remember")
    assert made.status == "ok" and "state" in made.error


@pytest.mark.parametrize("sources", ["crm://1", ["crm://1"]])
def test_one_source_may_be_given_as_text(open_runtime, sources):
    assert open_runtime(tools=[ending_in(Result("a", sources=sources), "read-only")]).call("act").sources == ["crm://1"]


def test_a_rule_sets_a_timeout_and_the_time_taken_is_recorded(open_runtime):
    @tool(severity="read-only")
    async def hang() -> None:
        """Hang."""
        await asyncio.sleep(2)

    made = open_runtime(tools=[hang], rules=[Rule(source="local", operation="hang", timeout=0.02)]).call("hang")
    assert made.status == "failed" and 10 < made.latency_ms < 300_000


async def test_a_cancel_reaches_a_called_agent_that_may_write(open_runtime, shop):
    @tool(severity="read-only")
    async def look() -> None:
        """Have the outermost run cancelled."""
        task.cancel()
        await asyncio.Future()

    runtime = open_runtime(rules=[Rule(source="local", operation="inner", severity="mutating-recoverable")])
    inner = scripted(runtime, [look, shop], call("look"), call("add_note", text="a"), "Done", name="inner")
    task = asyncio.ensure_future(scripted(runtime, [inner], call("inner", prompt="Note")).arun("Go"))
    await asyncio.wait([task])
    assert (task.cancelled(), shop.done) == (True, [])


@pytest.mark.parametrize(("is_held", "status"), [(True, "failed"), (False, "unknown")])
def test_a_remote_write_that_times_out_is_unknown_unless_it_was_never_sent(open_runtime, is_held, status):
    async def run(invocation):
        if is_held:
            invocation.delivery.hold()
        await asyncio.Future()

    source = Listed()
    source.tools = [replace(source.tools[0], run=run, remote=True, timeout=0.02)]
    runtime = open_runtime(tools=[source])
    runtime.admin.accept("bank")
    made = runtime.call("bank.credit", {"cents": 1}, role="operator")
    assert (made.status, made.uncertain) == (status, False)


@pytest.mark.parametrize(("answer", "content"), [("Receipt 7", "Receipt 7"), (True, "result was lost")])
def test_a_lost_write_gets_the_result_that_reconcile_finds(open_runtime, answer, content):
    lost = pay(runtime := open_runtime(tools=[Bank(OutcomeUnknown(), reconcile=lambda: answer).pay]))
    (settled,) = runtime.resume(lost.run_id).calls
    assert (settled.status, content in settled.content) == ("ok", True)


def test_a_lost_write_whose_arguments_no_longer_fit_is_left_to_a_person(open_runtime):
    lost = pay(open_runtime(tools=[Bank(OutcomeUnknown()).pay]))

    @tool(severity="mutating-recoverable", name="pay", reconcile=lambda: False)
    def pay_in_euros(euros: int) -> None:
        """Pay."""

    assert statuses(open_runtime(tools=[pay_in_euros]).resume(lost.run_id)) == ["unknown"]


def test_reconcile_is_given_the_lost_calls_key_and_a_zero_settles_nothing(open_runtime):
    asked = []
    bank = Bank(OutcomeUnknown(), reconcile=lambda ctx: asked.append(ctx.idempotency_key) or 0)
    lost = pay(runtime := open_runtime(tools=[bank.pay]))
    assert (statuses(runtime.resume(lost.run_id)), set(asked)) == (["unknown"], {lost.id})


def test_a_called_agent_loses_a_tier_that_its_caller_has_lost(runtime, shop):
    inner = scripted(runtime, [shop], call("refund", order="A", cents=1), "Done", name="inner")
    outer = scripted(runtime, [inner, shop], call("inner", prompt="Go"), "Done", name="outer")
    run = outer.run("Go")
    runtime.approve(run.pending[0].id, by="dana")
    scripted(runtime, [inner, shop], "Done", name="outer", role="editor").resume(run.id)
    assert (runtime.calls(tool="local.refund")[0].status, shop.done) == ("denied", [])


def test_a_reconcile_that_hangs_leaves_the_write_uncertain(open_runtime):
    async def hang():
        await asyncio.Future()

    made = open_runtime(tools=[ending_in(OSError(), reconcile=hang, timeout=0.1)]).call("act", role="editor")
    assert made.uncertain or made.status == "unknown"  # on a slow machine, the tool itself may time out


def test_a_secret_in_a_long_error_is_masked_before_the_error_is_cut(open_runtime):
    runtime = open_runtime(tools=[ending_in(ToolError("first-key-" * 1000))], limits=Limits(error_characters=207))
    runtime.admin.set_secret("bank", "first-key-")
    made = runtime.call("act", role="editor")
    assert made.status == "failed" and not any(part in made.content for part in ("fir", "ey-"))


@pytest.mark.parametrize(("background", "status"), [(True, "unknown"), (False, "ok")])
def test_a_worker_that_shuts_down_cuts_off_only_the_writes_of_background_runs(open_runtime, background, status):
    @tool(severity="mutating-recoverable")
    async def transfer() -> None:
        """Be under way as the grace period ends."""
        cut_off_writes(runtime.store)
        await asyncio.sleep(0)

    runtime = open_runtime(tools=[transfer])
    assert runtime.call("transfer", role="editor", background=background).status == status


def test_a_lost_write_without_a_timeout_has_stopped(open_runtime, monkeypatch):
    monkeypatch.setattr("sayso.runtime.pipeline.running.timeout_of", lambda *_: float("inf"))  # as for a called agent
    made = pay(runtime := open_runtime(tools=[Bank(OutcomeUnknown()).pay]))
    assert (made.status, runtime.store.state(made.run_id).calls[made.id].ended.stopped) == ("unknown", True)


@pytest.mark.parametrize("reported", [True, False])
def test_an_uncertain_failure_records_whether_the_tool_reported_it(open_runtime, reported):
    made = pay(runtime := open_runtime(tools=[Bank(RemoteError("No.", reported=reported)).pay]))
    assert (made.uncertain, runtime.store.state(made.run_id).calls[made.id].ended.reported) == (True, reported)


def test_a_call_that_waits_for_its_agent_names_the_tiers_that_may_make_it(runtime):
    helper = scripted(runtime, [Bank(severity="destructive").pay], call("pay", cents=1), name="helper")
    run = scripted(runtime, [helper], call("helper", prompt="Pay")).run("Go")
    assert "operator" in runtime.store.state(run.id).calls[run.calls[0].id].wait.grants


def test_the_error_of_a_failed_direct_call_is_shortened_and_public(open_runtime):
    runtime = open_runtime(tools=[Bank(ToolError("No. " * 100)).pay], limits=Limits(error_characters=200))
    state = runtime.store.state((made := pay(runtime)).run_id)
    assert state.error.startswith("The call is failed.") and made.content not in state.error
    assert state.public_error == state.error


def test_a_taint_from_an_earlier_turn_is_recorded_as_inherited(runtime, monkeypatch):
    added, add = [], Journal.add
    monkeypatch.setattr(Journal, "add", lambda self, *events: added.extend(events) or add(self, *events))
    agent = scripted(runtime, [ending_in("A page", "read-only", untrusted=True)], call("act"), "Done", "Done")
    for _ in range(2):
        agent.run("Go", conversation="c")
    assert [event.inherited for event in added if isinstance(event, Tainted)] == [False, True]


@pytest.mark.parametrize("result", [Result("Fine"), Result("suspect", sources=["crm://1"])])
def test_shields_are_not_asked_about_sources_that_are_absent_or_withheld(open_runtime, result):
    seen, shield = [], Objecting("block")
    shield.check = lambda content: seen.append(content.text) or Objecting.check(shield, content)
    open_runtime(tools=[ending_in(result, "read-only")], shields=[shield]).call("act")
    assert seen == [result.content]


def test_an_unusable_result_is_not_said_to_come_from_the_cache(open_runtime):
    made = (runtime := open_runtime(tools=[ending_in(object(), "read-only", cache_for=60)])).call("act")
    assert "withheld" in made.content and not runtime.store.state(made.run_id).calls[made.id].ended.cached


def test_a_value_that_has_not_been_read_is_read_up_to_the_limit():
    limits = Limits(result_bytes=2000)
    assert as_result(iter([1, 2]), limits).content == [1, 2]
    assert as_result("x" * 2000, limits).content == "x" * 2000
    with pytest.raises(TooLarge):
        as_result(rows := iter(range(10_000)), limits)
    assert next(rows) < 1000


def test_a_tool_that_says_its_outcome_is_unknown_is_believed_even_if_nothing_seems_sent(open_runtime):
    async def run(invocation):
        invocation.delivery.hold()
        raise OutcomeUnknown

    source = Listed()
    source.tools = [replace(*operations_of(ending_in(None)), source="bank", remote=True, origin=None, run=run)]
    runtime = open_runtime(
        tools=[source], rules=[Rule(source="bank", operation="act", severity="mutating-recoverable")]
    )
    runtime.admin.accept("bank")
    assert runtime.call("bank.act", role="editor").status == "unknown"
