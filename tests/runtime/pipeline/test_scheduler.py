"""The stages, one by one, through direct calls."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import pytest

from sayso import (
    ConfigError,
    Conflict,
    Context,
    Image,
    InvalidArguments,
    Limits,
    Question,
    Result,
    Rule,
    Runtime,
    ToolError,
    tool,
)
from sayso.core.errors import OutcomeUnknown
from sayso.runtime.changes import RuleChange
from sayso.testing import call
from tests.kit import Shop, kinds, scripted, statuses, whole_log


def test_an_allowed_call_is_recorded_whole(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    made = runtime.call("local.get_order", {"order": "A1"}, user="u1")
    stored = open_runtime().get_call(made.id)
    assert stored == made
    assert (stored.status, stored.arguments, stored.user) == ("ok", {"order": "A1"}, "u1")
    assert stored.content == {"order": "A1", "cents": 4000}
    assert stored.latency_ms >= 0 and stored.rule and stored.policy
    assert kinds(runtime, made.run_id) == ["run_started", "requested", "started", "ended", "run_moved"]


def test_the_start_is_on_disk_before_the_tool_runs(open_runtime):
    @tool(severity="read-only")
    def look(ctx: Context) -> str:
        """Read the store from outside."""
        return open_runtime().get_call(ctx.call_id).status

    assert open_runtime(tools=[look]).call("look").content == "running"


def test_a_denial_names_its_rule_and_runs_nothing(open_runtime, shop):
    runtime = open_runtime(tools=[shop], rules=[Rule(source="local", operation="get_*", severity="destructive")])
    denied = runtime.call("get_order", {"order": "A1"}, role="editor")
    assert (denied.status, denied.rule, shop.done) == ("denied", "local.get_*", [])
    assert "started" not in kinds(runtime, denied.run_id)
    assert runtime.get_run(denied.run_id).status == "failed"


@pytest.mark.parametrize(
    ("raw", "told"),
    [
        ("{text: spam}", "valid JSON object"),
        ('{"text": "a",', "valid JSON object"),
        ('["a"]', "valid JSON object"),
        ('{"text": NaN}', "valid JSON object"),
        ({"text": float("inf")}, "valid JSON object"),
        ('{"text": "a", "txet": "b"}', "txet"),
        ('{"text": 5}', "text"),
        ('{"text": "' + "x" * (1 << 20) + '"}', "larger than 1,048,576 bytes"),
        ('{"text": ' + "[" * 64 + "]" * 64 + "}", "deeper than 64"),
        ('{"text": ' + "[" * 100_000 + "]" * 100_000 + "}", "deeper than 64"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_arguments_are_invalid(open_runtime, shop, raw, told):
    made = open_runtime(tools=[shop]).call("add_note", raw, role="editor")
    assert (made.status, shop.done) == ("invalid", [])
    assert told in made.content


def test_a_number_too_large_for_a_float_is_invalid(open_runtime):
    @tool(severity="read-only")
    def scale(by: float) -> float:
        """Scale."""
        return by

    assert open_runtime(tools=[scale]).call("scale", '{"by": 1e999}').status == "invalid"


def test_a_repair_is_logged_and_judged(open_runtime):
    @tool(severity="read-only")
    def tag(labels: list[str]) -> list[str]:
        """Tag."""
        return labels

    rule = Rule(source="local", operation="tag", deny_when='"vip" in args.labels')
    runtime = open_runtime(tools=[tag], rules=[rule])
    made = runtime.call("tag", {"labels": '["late"]'})
    assert made.content == ["late"]
    assert runtime.store.events(made.run_id)[2].details["repaired"] == ["labels"]
    assert runtime.call("tag", {"labels": '["vip"]'}).status == "denied"


def test_a_hint_offers_only_what_the_caller_may_call(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    assert "local.refund" in runtime.call("local.refnud", role="operator").content
    assert "local.refund" not in runtime.call("local.refnud", role="reader").content


@pytest.mark.parametrize("error", [ValueError("table users is locked"), SystemExit(3), asyncio.CancelledError()])
def test_an_exception_goes_to_the_worklog_and_not_to_the_caller(open_runtime, error):
    @tool(severity="read-only")
    async def broken() -> str:
        """Fail."""
        raise error

    made = open_runtime(tools=[broken]).call("broken")
    assert (made.status, made.content) == ("failed", "The tool failed with an internal error.")
    assert "Traceback" in made.error and type(error).__name__ in made.error


def test_a_tools_own_failure_reads_as_written(open_runtime):
    @tool(severity="read-only")
    def refuse(politely: bool) -> Result:
        """Fail."""
        if politely:
            return Result.fail("No such order")
        raise ToolError("No such order")

    runtime = open_runtime(tools=[refuse])
    for politely in (True, False):
        made = runtime.call("refuse", {"politely": politely})
        assert (made.status, made.content) == ("failed", "No such order")


def test_a_result_keeps_its_parts(open_runtime):
    @tool(severity="read-only")
    def chart() -> Result:
        """Draw."""
        return Result("A chart \ud800", sources=["crm://1"], audit={"query": 7}, images=[Image("aGk=")])

    runtime = open_runtime(tools=[chart])
    made = runtime.get_call(runtime.call("chart").id)
    assert (made.content, made.sources, made.audit) == ("A chart ?", ["crm://1"], {"query": 7})
    assert made.images == [Image("aGk=")]


@pytest.mark.parametrize(("severity", "status"), [("read-only", "failed"), ("mutating-recoverable", "ok")])
@pytest.mark.parametrize(
    ("value", "why"), [(object(), "not JSON"), ("x" * 2000, "larger than 1,000")], ids=["odd", "big"]
)
def test_a_write_whose_result_cannot_be_kept_is_still_done(open_runtime, severity, status, value, why):
    @tool(severity=severity)
    def act():
        """Act."""
        return value

    made = open_runtime(tools=[act], limits=Limits(result_bytes=1000)).call("act", role="editor")
    assert made.status == status and why in made.content


@pytest.mark.parametrize(("severity", "status"), [("read-only", "failed"), ("mutating-recoverable", "unknown")])
def test_a_timeout(open_runtime, severity, status):
    release = threading.Event()

    @tool(severity=severity, timeout=0.05)
    def slow() -> None:
        """Hang."""
        release.wait()

    made = open_runtime(tools=[slow]).call("slow", role="editor")
    release.set()
    assert made.status == status and "longer than 0.05 seconds" in made.content


def test_a_predicate_that_raises_stops_the_call(open_runtime):
    @tool(severity="read-only", enabled=lambda ctx: 1 / 0)
    def guarded() -> str:
        """Never."""
        return "ran"

    made = open_runtime(tools=[guarded]).call("guarded")
    assert made.status == "denied" and "ZeroDivisionError" in made.error


def test_a_repeated_key_is_the_first_call_for_that_caller_only(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    note = {"tool": "add_note", "arguments": {"text": "a"}, "role": "editor", "key": "k"}
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda _: runtime.call(**note, user="u1"), range(8)))
    assert len({each.id for each in made}) == len(shop.done) == 1
    assert {each.status for each in made} == {"ok"}
    assert runtime.call(**note, user="u2").id != made[0].id
    with pytest.raises(Conflict, match="another call"):
        runtime.call(**note | {"arguments": {"text": "b"}}, user="u1")


def test_a_repeated_key_resumes_an_approved_call(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    refund = {"tool": "refund", "arguments": {"order": "A1", "cents": 5}, "role": "operator", "key": "k"}
    first = runtime.call(**refund)
    logged = kinds(runtime, first.run_id)
    assert runtime.call(**refund).status == "pending" and kinds(runtime, first.run_id) == logged
    runtime.approve(first.id, by="dana")
    assert [runtime.call(**refund).status for _ in range(2)] == ["ok", "ok"]
    assert shop.done == [("refund", "A1", 5)]


def test_a_call_for_an_agent_has_no_more_than_the_agent(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    scripted(runtime, ["local.add_note"], name="clerk", role="editor")
    assert runtime.call("add_note", {"text": "a"}, agent="clerk").status == "ok"
    assert runtime.call("add_note", {"text": "a"}, agent="clerk", role="reader").status == "denied"
    assert runtime.call("get_order", {"order": "a"}, agent="clerk", role="operator").status == "denied"


def test_a_stored_rule_holds_from_the_next_call_and_is_logged(open_runtime, shop):
    runtime, elsewhere = open_runtime(tools=[shop]), open_runtime()
    before = runtime.call("get_order", {"order": "A1"})
    elsewhere.admin.set_rule(Rule(source="local", operation="get_order", deny_when="true"), by="dana")
    after = runtime.call("get_order", {"order": "A1"})
    assert (before.status, after.status) == ("ok", "denied") and before.policy != after.policy
    assert '"by":"dana"' in whole_log(runtime)
    elsewhere.admin.unset_rule("local", "get_order")
    assert runtime.call("get_order", {"order": "A1"}).status == "ok"


def test_a_condition_that_does_not_fit_is_an_error_at_load(shop):
    with pytest.raises(ConfigError, match=r"amount.*cents"):
        Runtime(tools=[shop], rules=[Rule(source="local", operation="refund", deny_when="args.amount > 1")])


def test_one_runtime_serves_blocking_calls_and_successive_loops(open_runtime, shop):
    runtime = open_runtime(tools=[shop])

    async def in_a_notebook():
        return [runtime.call("get_order", {"order": "A"}), await runtime.acall("get_order", {"order": "B"})]

    made = [*asyncio.run(in_a_notebook()), *asyncio.run(in_a_notebook())]
    runtime.close()
    assert [each.status for each in (*made, runtime.call("get_order", {"order": "C"}))] == ["ok"] * 5


def test_the_default_store_is_in_a_folder_that_git_ignores(tmp_path, shop, monkeypatch):
    (tmp_path / "sayso.toml").touch()
    (tmp_path / "deep").mkdir()
    monkeypatch.chdir(tmp_path / "deep")
    with Runtime(tools=[shop]) as runtime:
        assert not (tmp_path / ".sayso").exists()
        runtime.call("get_order", {"order": "A"})
    assert (tmp_path / ".sayso" / ".gitignore").read_text() == "*\n"
    assert sys.platform == "win32" or (tmp_path / ".sayso" / "sayso.db").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(("before", "after", "status"), [("false", "true", "denied"), ("true", "false", "ok")])
async def test_a_rule_that_changes_while_the_model_thinks_decides_its_call(
    open_runtime, shop, before, after, status, count
):
    def deny_when(condition):
        rule = Rule(source="local", operation="get_order", deny_when=condition)
        with ThreadPoolExecutor(1) as elsewhere:
            elsewhere.submit(open_runtime().admin.change, RuleChange("r", rule.model_dump()), by="dana").result()

    deny_when(before)
    agent = scripted(
        open_runtime(), [shop], lambda _: deny_when(after) or [call("get_order", order="A")] * count, "Done"
    )
    assert statuses(await agent.arun("Go")) == [status] * count  # `change` needs the background loop to be free


def test_a_direct_call_resumes_only_with_its_own_agent(open_runtime):
    runtime, shops = open_runtime(), {"acme": Shop(), "globex": Shop()}
    agents = [scripted(runtime, [shop], name="desk", owner=owner) for owner, shop in shops.items()]
    waiting = runtime.call("refund", {"order": "A", "cents": 1}, agent=agents[0])
    runtime.approve(waiting.id, by="dana")
    with pytest.raises(ConfigError, match="Make that agent first"):
        open_runtime(tools=[Shop()]).resume(waiting.run_id)
    for ambiguous in ("desk", None):
        with pytest.raises(ConfigError, match="Several"):
            runtime.call("get_order", {"order": "A"}, agent=ambiguous)
    runtime.resume(waiting.run_id)
    assert [len(shop.done) for shop in shops.values()] == [1, 0]


def nested(depth):
    return reduce(lambda value, _: [value], range(depth - 1), [])


@pytest.mark.parametrize(
    "outcome",
    [
        *map(nested, (191, 192, 193, 200, 300, 5000)),
        Result("a", images=[Image(b"png")]),
        Result("a", images=[Image("aGk=", None)]),
        Result("a", sources=None, audit=nested(199)),
        Result("a", sources=None),
        Question("Which?", state=object()),
        Question("Which?", schema=int),
        2**80,
    ],
    ids=lambda value: type(value).__name__,
)
def test_whatever_a_tool_gives_the_run_can_be_read_back(runtime, outcome):
    @tool(severity="mutating-recoverable")
    def odd():
        """Be odd."""
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    run = scripted(runtime, [odd], call("odd"), "Done").run("Go")
    assert run.status == "completed" and runtime.get_run(run.id).to_json() == run.to_json()


def test_arguments_that_cannot_be_written_down_are_refused(open_runtime, shop):
    for value in (nested(5000), object()):
        with pytest.raises(InvalidArguments, match="not JSON"):
            open_runtime(tools=[shop]).call("get_order", {"order": value})


def test_a_name_of_the_wrong_type_is_refused_before_it_is_stored(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    waiting = runtime.call("refund", {"order": "A", "cents": 1}, role="operator")
    for mistake in (
        lambda: scripted(runtime, [], owner=42).run("Go"),
        lambda: runtime.call(shop.refund),
        lambda: runtime.approve(waiting, by="dana"),
        lambda: runtime.reject(waiting.id, by="dana", reason=["no"]),
        lambda: runtime.resolve(waiting.id, happened=True, by=None),
        lambda: runtime.cancel(waiting.run_id, by=7),
        lambda: runtime.erase(None),
    ):
        with pytest.raises(ConfigError, match="must be text"):
            mistake()
    assert [run.status for run in runtime.runs()] == ["paused"]


def test_a_kept_result_is_not_another_instances(runtime):
    class Crm:
        def __init__(self, tenant):
            self.tenant = tenant

        @tool(severity="read-only", cache_for="1h")
        def whose(self) -> str:
            """Say."""
            return self.tenant

    base = scripted(runtime, [])
    assert [runtime.call("whose", agent=base.variant(add=[Crm(name)])).content for name in "ab"] == ["a", "b"]


def test_a_call_behind_a_lost_write_is_put_to_its_approver_as_a_possible_repeat(runtime):
    @tool(severity="destructive")
    def pay(cents: int) -> str:
        """Pay."""
        raise OutcomeUnknown("The connection closed.")

    agent = scripted(runtime, [pay], [call("pay", cents=5), call("pay", cents=5)])
    first, second = agent.run("Pay").pending
    for each in (first, second):
        runtime.approve(each.id, by="dana")
    run = agent.resume(first.run_id)
    assert statuses(run) == ["unknown", "pending"]
    assert run.pending[0].earlier_attempt == first.id
