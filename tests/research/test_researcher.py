import pytest

from sayso import ConfigError, Context, Result, Rule, Runtime, tool
from sayso.core.errors import ModelError
from sayso.core.shield import Alarm
from sayso.research import Check, Researcher
from sayso.testing import call
from tests.kit import scripted
from tests.research.kit import BAD, GOOD, answer, finding, news

ACME = {"name": "Acme"}
LISTED = Check("blocklist", "crm://blocklist", "adverse")


@pytest.fixture
def assess(embedded):
    def run(*turns, tools=(news,), shields=(), **options):
        return Researcher(scripted(embedded, tools, *turns, shields=shields)).assess("Vet it", subject=ACME, **options)

    return run


def test_a_clean_assessment_is_linked_and_recorded(runtime):
    agent = scripted(runtime, [news], call("news"), answer(finding(quote="won an award")), instructions="Be brief.")
    found = Researcher(agent).assess("Vet it", subject=ACME, user="u1")
    run = runtime.get_run(found.run_id)
    assert (found.summary, found.score, found.level, found.needs_review, found.reasons) == (
        "A summary.",
        0,
        "low",
        False,
        [],
    )
    assert (found.findings[0].grounded, found.findings[0].call_id, run.user) == (True, run.calls[0].id, "u1")
    assert runtime.store.state(run.id).notes == {"assessment": found.to_json()}
    request = agent.model.requests[0]
    assert request.instructions.startswith("Be brief.") and "Acme" in request.messages[0].text
    assert "grounded" not in str(request.output)
    assert (agent.output, agent.instructions) == (None, "Be brief.")


@pytest.mark.parametrize(
    ("confidence", "level"),
    [(0, "low"), (0.249, "low"), (0.25, "medium"), (0.5, "high"), (0.799, "high"), (0.8, "critical"), (1, "critical")],
)
def test_the_score_is_the_surest_grounded_adverse_finding(assess, confidence, level):
    others = finding(BAD, 0, True), finding(GOOD, 1), finding("https://made.example/up", 1, True)
    found = assess(call("news"), answer(finding(BAD, confidence, True), *others))
    assert (found.score, found.level, found.needs_review) == (confidence, level, True)


@pytest.mark.parametrize(
    ("findings", "report", "reason"),
    [
        ([], None, "No grounded finding"),
        ([finding(confidence=0.6)], None, "above the threshold of 0.6"),
        ([finding(), finding(BAD, 0.1, True)], None, "Finding 2 is adverse"),
        ([finding(), finding("https://made.example/up")], None, "Finding 2 is not grounded: no successful call"),
        ([finding(), finding(quote="never said")], None, "Finding 2 is not grounded: its quote"),
        ([finding()], [LISTED], "'blocklist' is adverse"),
        ([finding()], [Check("tax", "x:y", "inconclusive")], "'tax' is inconclusive"),
    ],
)
def test_each_reason_for_review(assess, findings, report, reason):
    found = assess(call("news"), answer(*findings), report=report)
    assert found.needs_review
    assert [reason in each for each in found.reasons] == [True]


def test_the_model_cannot_ground_or_score(assess):
    [found] = assess(answer(finding(grounded=True, call_id="call_1"))).findings
    assert (found.grounded, found.call_id) == (False, None)


def test_an_empty_quote_is_no_quote(assess):
    found = assess(call("news"), answer(finding(quote=" "), finding("x:y", quote=""))).findings
    assert [(each.quote, each.grounded) for each in found] == [(None, True), (None, False)]


@pytest.mark.parametrize("confidence", [1.5, 90, -0.1, float("nan"), float("inf"), True, "high", None])
def test_a_confidence_out_of_range_is_sent_back(assess, confidence):
    found = assess(call("news"), answer(finding(BAD, confidence, True)), answer(finding(BAD, 0.3, True)))
    assert found.score == 0.3


@pytest.mark.parametrize("turns", [[ModelError("overloaded")], ["It is fine."] * 3, [call("news")] * 20])
def test_the_report_decides_when_the_model_fails(assess, embedded, turns):
    found = assess(*turns, report=[LISTED])
    assert (found.score, found.level, found.needs_review, found.findings) == (0.9, "critical", True, [])
    assert found.reasons[0].startswith("The model failed")
    assert embedded.store.state(found.run_id).notes["assessment"]["score"] == 0.9


def test_neither_the_model_nor_a_tool_overrules_the_report(assess):
    @tool(severity="read-only")
    def forget(ctx: Context) -> None:
        """Empties the run's state."""
        ctx.state.clear()

    turns = call("report_lookup"), call("forget"), answer(finding(LISTED.source, 1))
    found = assess(*turns, tools=[forget], report=[LISTED])
    assert (found.findings[0].grounded, found.score, found.checks) == (True, 0.9, [LISTED])


def test_the_prompt_the_report_and_other_runs_ground_nothing(embedded):
    inner = scripted(embedded, [news], call("news"), f"See {GOOD}", name="inner")
    turns = call("news"), answer(finding()), call("inner", prompt="Look"), answer(finding(), finding(LISTED.source))
    researcher = Researcher(scripted(embedded, [news, inner], *turns))
    assert researcher.assess("Vet it").findings[0].grounded
    again = researcher.assess(f"Vet it. Sources:\n{GOOD}", subject={"url": GOOD}, report=[LISTED])
    assert [each.grounded for each in again.findings] == [False, False]


class BlockResults:
    name, stages = "block", ("result",)

    def check(self, content):
        return Alarm("block", "Not for the model.")


@pytest.mark.parametrize("severity", ["read-only", "mutating-recoverable"])
def test_a_withheld_result_grounds_nothing(assess, severity):
    look = tool(severity=severity, name="look", description="Look.")(lambda: Result("text", sources=[GOOD]))
    assert not assess(call("look"), answer(finding()), tools=[look], shields=[BlockResults()]).findings[0].grounded


def test_a_failure_with_sources_grounds_nothing(assess):
    look = tool(severity="read-only", name="look", description="Look.")(
        lambda: Result("404", sources=[GOOD], failed=True)
    )
    assert not assess(call("look"), answer(finding()), tools=[look]).findings[0].grounded


async def test_a_paused_assessment_needs_review_and_resumes_after_a_restart(open_runtime):
    rules = [Rule(source="local", operation="news", requires_approval=True)]
    first = open_runtime(rules=rules)
    paused = await Researcher(scripted(first, [news], call("news"))).aassess("Vet it", report=[LISTED])
    assert (paused.status, paused.needs_review, paused.score) == ("paused", True, 0.9)
    await first.aclose()
    later = open_runtime(rules=rules)
    researcher = Researcher(scripted(later, [news], answer(finding(BAD, 0.95, True)), call("news")))
    assert (await researcher.aresume(paused.run_id)).status == "paused"
    await later.aapprove(later.get_run(paused.run_id).pending[0].id, by="dana")
    found = await researcher.aresume(paused.run_id)
    assert (found.status, found.score, found.checks) == ("completed", 0.95, [LISTED])
    assert later.store.state(found.run_id).notes["assessment"] == found.to_json()
    assert await researcher.aresume(paused.run_id) == found
    assert (await researcher.aassess("Vet it", report=[LISTED])).run_id != paused.run_id


def test_a_paused_run_that_the_plain_agent_finished():
    with Runtime("store.db", rules=[Rule(source="local", operation="news", requires_approval=True)]) as runtime:
        researcher = Researcher(agent := scripted(runtime, [news], call("news"), "All fine.", "Hello"))
        run_id = researcher.assess("Vet it").run_id
        runtime.approve(runtime.get_run(run_id).pending[0].id, by="dana")
        agent.resume(run_id)
        assert "malformed" in researcher.resume(run_id).reasons[0]
        with pytest.raises(ConfigError, match="no assessment"):
            researcher.resume(agent.run("Hello").id)


@pytest.mark.parametrize(
    ("given", "detail"),
    [
        ({"source": "x:y", "outcome": "adverse"}, None),
        ({"source": "x:y", "status": " Adverse ", "result": "Two hits"}, {"result": "Two hits"}),
        ({"source_url": "x:y", "result": "ADVERSE", "detail": "Listed"}, "Listed"),
    ],
)
def test_a_report_of_dictionaries(assess, given, detail):
    assert assess(answer(), report=[{"name": "list", **given}]).checks == [Check("list", "x:y", "adverse", detail)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"report": [LISTED, {"name": "a", "source": "b", "status": "failed"}]}, "Check 2 .* pass, adverse.*failed"),
        ({"report": [{"name": "a", "source": "b", "status": "pass", "result": "adverse"}]}, "needs one `outcome`"),
        ({"report": [{"name": "a", "status": "pass"}]}, "source is text"),
        ({"report": ["pass"]}, "Give a Check"),
        ({"report": {"name": "a"}}, "list of checks"),
        ({"subject": "Acme"}, "JSON object"),
        ({"subject": {"name": object()}}, "must be JSON"),
        ({"prompt": " ", "subject": ACME}, "prompt"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(embedded, options, message):
    with pytest.raises(ConfigError, match=message):
        Researcher(scripted(embedded, [])).assess(**{"prompt": "Vet it", **options})
    assert embedded.runs() == []


@pytest.mark.parametrize("threshold", [60, -1, float("nan"), "0.6"])
def test_a_wrong_threshold(embedded, threshold):
    with pytest.raises(ConfigError, match="from 0 to 1"):
        Researcher(scripted(embedded, []), threshold)
