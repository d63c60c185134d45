"""Cached assessments, and the cached results of tools."""

from dataclasses import replace

import pytest

from sayso import Context, Result, Rule, Runtime, ToolError, tool
from sayso.core.errors import ModelError
from sayso.core.values import now
from sayso.research import Check, Researcher
from sayso.store.repositories import cache
from sayso.testing import call
from tests.kit import scripted
from tests.research.kit import GOOD, answer, finding, news

ASKED = {
    "prompt": "Vet it",
    "subject": {"name": "Acme", "address": {"city": "Oslo"}},
    "report": [Check("tax", "x:y", "pass")],
    "user": "u1",
}
TURNS = [call("news"), answer(finding())]


def researcher(runtime, *turns, **options):
    return Researcher(scripted(runtime, [news], *(turns or TURNS * 2)), **options)


def later(monkeypatch, hours):
    monkeypatch.setattr(cache, "now", lambda: now() + hours * 3_600_000)


def kept(runtime):
    return runtime.store.db.read(lambda sql: sql.execute("SELECT encrypted FROM cache").fetchall())


def test_kept_encrypted_for_a_day_across_restarts(open_runtime, monkeypatch):
    first = researcher(open_runtime()).assess(**ASKED)
    again = researcher(runtime := open_runtime())
    later(monkeypatch, 23.9)
    reordered = dict(reversed(ASKED["subject"].items()))
    assert again.assess(**ASKED | {"subject": reordered}) == replace(first, cached=True)
    assert again.agent.model.requests == []
    assert len(kept(runtime)) == 1 and "summary" not in str(kept(runtime))
    later(monkeypatch, 24.1)
    assert not again.assess(**ASKED).cached


@pytest.mark.parametrize(
    "change",
    [
        {"prompt": "Vet it well"},
        {"subject": {"name": "Acme", "address": {"city": "Bern"}}},
        {"report": [Check("tax", "x:y", "adverse")]},
        {"report": [Check("tax", "x:y", "pass", "detail")]},
        {"report": None},
        {"user": "u2"},
        {"user": None},
    ],
)
def test_another_question_is_not_answered_from_the_cache(embedded, change):
    asking = researcher(embedded)
    asking.assess(**ASKED)
    assert [asking.assess(**ASKED | change).cached, asking.assess(**ASKED).cached] == [False, True]


CHANGES = {
    "owner": lambda asking, agent: setattr(agent, "owner", "other"),
    "model": lambda asking, agent: setattr(agent.model, "name", "scripted:other"),
    "options": lambda asking, agent: setattr(agent, "model_options", {"temperature": 1}),
    "instructions": lambda asking, agent: setattr(agent, "instructions", "Be harsh."),
    "threshold": lambda asking, agent: setattr(asking, "threshold", 0.9),
    "role": lambda asking, agent: setattr(agent, "role", "reader"),
    "tools": lambda asking, agent: agent.remove_tool(news),
    "switch": lambda asking, agent: agent.runtime.admin.switch("agent", "local.news", False),
    "rule": lambda asking, agent: agent.runtime.admin.set_rule(
        Rule(source="local", operation="news", deny_when="true")
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_agent_ends_it(embedded, change):
    asking = researcher(embedded)
    asking.assess(**ASKED)
    CHANGES[change](asking, asking.agent)
    assert not asking.assess(**ASKED).cached


def test_a_rule_in_code_or_a_predicate_ends_it(embedded):
    allowed = {"Acme"}
    gated = tool(severity="read-only", name="news", enabled=lambda ctx: ctx.subject["name"] in allowed)(news)
    asking = Researcher(scripted(embedded, [gated], *TURNS * 2))
    assert [asking.assess(**ASKED).cached for _ in range(2)] == [False, True]
    with Runtime("store.db", rules=[Rule(source="local", operation="news", deny_when="true")]) as stricter:
        assert not Researcher(scripted(stricter, [gated], *TURNS)).assess(**ASKED).cached
    allowed.clear()
    assert not asking.assess(**ASKED).cached


@pytest.mark.parametrize("turns", [[ModelError("down")], ["prose"] * 3, [call("news", query="down"), answer()]])
def test_failures_are_not_cached(embedded, turns):
    asking = researcher(embedded, *turns, *TURNS)
    assert [asking.assess(**ASKED).needs_review for _ in range(2)] == [True, False]


def test_refresh_replaces_it_and_none_keeps_nothing(embedded):
    researcher(embedded, cache_for=None).assess(**ASKED)
    assert kept(embedded) == []
    asking = researcher(embedded)
    runs = [asking.assess(**ASKED, refresh=refresh).run_id for refresh in (False, True, False)]
    assert runs[0] != runs[1] == runs[2]


def test_it_is_erased_with_its_user(runtime):
    asking = researcher(runtime)
    asking.assess(**ASKED)
    asking.assess(**ASKED | {"user": "u2"})
    runtime.erase("u1")
    assert len(kept(runtime)) == 1


def test_it_does_not_outlast_the_retention_period(monkeypatch):
    with Runtime("store.db", retention="1h") as runtime:
        (asking := researcher(runtime)).assess(**ASKED)
        later(monkeypatch, 2)
        assert not asking.assess(**ASKED).cached


class Orders:
    def __init__(self):
        self.runs = 0

    @tool(severity="read-only", cache_for="1h", untrusted=True)
    async def my_orders(self, ctx: Context, year: int = 2026) -> Result:
        """List the user's orders."""
        self.runs += 1
        if year == 0:
            raise ToolError("No such year.")
        return Result([ctx.user, ctx.subject, year], sources=[GOOD])


def test_a_tools_result_is_kept_for_each_user_subject_and_arguments(open_runtime, monkeypatch):
    runtime = open_runtime(tools=[orders := Orders()])
    for _ in range(2):
        for user, subject, year in [("u1", None, 1), ("u2", None, 1), ("u1", "A", 1), ("u1", None, 2)]:
            made = runtime.call("my_orders", {"year": year}, user=user, subject=subject)
            assert (made.content, made.sources) == ([user, subject, year], [GOOD])
    assert (orders.runs, len(runtime.calls())) == (4, 8)
    assert runtime.store.state(made.run_id).calls[made.id].ended.cached and runtime.get_run(made.run_id).untrusted
    later(monkeypatch, 1.1)
    runtime.call("my_orders", {"year": 1}, user="u1")
    assert orders.runs == 5


def test_a_hit_passes_policy_and_a_failure_is_not_kept():
    rules = [Rule(source="local", operation="my_orders", limits=[{"max": 4, "per": "1h"}])]
    with Runtime("store.db", tools=[orders := Orders()], rules=rules) as runtime:
        statuses = [runtime.call("my_orders", {"year": year}).status for year in (0, 0, 1, 1, 1)]
    assert (statuses, orders.runs) == (["failed", "failed", "ok", "ok", "limited"], 3)


def test_a_cached_result_grounds_a_finding_with_this_runs_call(embedded):
    asking = Researcher(scripted(embedded, [orders := Orders()], *[call("my_orders"), answer(finding())] * 2))
    asking.assess("Vet it")
    found = asking.assess("Vet it again")
    assert (orders.runs, found.findings[0].call_id) == (1, embedded.get_run(found.run_id).calls[0].id)
