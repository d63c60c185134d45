"""A reply that is no answer is asked for again, and a provider's outage does not end the job."""

import asyncio

import pytest
from pydantic import BaseModel

from sayso import Agent
from sayso.agent import outages
from sayso.core.errors import Conflict, ModelError, ModelUnavailable, StoreError
from sayso.core.events import RunStatusChanged
from sayso.core.messages import Reply
from sayso.core.status import RunStatus
from sayso.core.values import Usage, now
from sayso.runtime import removal
from sayso.store import Journal
from sayso.store.repositories import worklog
from sayso.testing import ScriptedModel, call
from tests.kit import scripted, statuses

NOTE = call("add_note", text="a")
BUSY = ModelUnavailable("Overloaded.")
MARKUP = '<tool_call>{"name": "add_note", "arguments": {"text": "b"}}</tool_call>'
MALFORMED = Reply(usage=Usage(10, 5), cut_off="the provider stopped it (BAD)", malformed=True)
FAULTS = pytest.mark.parametrize(("turn", "why"), [(" \n", "empty"), (MARKUP, "written as text"), (MALFORMED, "BAD")])


def editor(runtime, shop, *turns, **options):
    return scripted(runtime, [shop], *turns, role="editor", **options)


@FAULTS
def test_the_model_is_told_and_asked_again(runtime, shop, turn, why):
    agent = editor(runtime, shop, turn, turn, NOTE, turn, turn, "Noted.", max_steps=2)
    run = agent.run("Note")
    assert (run.output, statuses(run), len(shop.done), run.usage.total_tokens) == ("Noted.", ["ok"], 1, 90)
    told = agent.model.requests[1].messages
    assert len(told) == 2 and why in told[-1].text


@FAULTS
def test_the_third_time_in_a_row_fails_with_the_cause(runtime, shop, turn, why):
    run = editor(runtime, shop, turn, turn, turn, "Never asked for.").run("Note")
    assert (run.status, run.calls, run.resumable) == ("failed", [], False)
    assert "3 times in a row" in run.error and why in run.error


def test_a_fault_uses_up_neither_a_correction_nor_a_forced_choice(runtime, shop):
    class Triage(BaseModel):
        urgent: bool

    turns = ["", "No.", NOTE, "", "{}", "", "{}", '<think>Hm.</think>{"urgent": true}']
    agent = editor(runtime, shop, *turns, output=Triage, tool_choice="required")
    assert agent.run("Note").output == Triage(urgent=True)


def test_a_run_that_failed_in_an_outage_resumes_from_where_it_was(runtime, shop):
    agent = editor(runtime, shop, NOTE, BUSY, BUSY, "Noted.")
    run = agent.run("Note")
    assert (run.status, run.error, run.resumable) == ("failed", "Overloaded.", True)
    assert agent.resume(run.id).resumable
    run = agent.resume(run.id)
    assert (run.output, run.error, run.resumable, len(shop.done)) == ("Noted.", None, False, 1)
    assert runtime.get_run(run.id) == run
    assert agent.model.requests[-1].messages == agent.model.requests[1].messages


def test_no_other_failed_run_resumes(runtime, shop):
    agent = editor(runtime, shop, ModelError("Wrong key."), "Never asked for.")
    run = agent.run("Note")
    assert not run.resumable and agent.resume(run.id) == run
    with pytest.raises(StoreError, match="cannot go from failed to running"):
        runtime.store.state(run.id).check(RunStatusChanged(status=RunStatus.RUNNING))


def test_an_erased_run_does_not_resume(runtime, shop):
    agent = editor(runtime, shop, BUSY, "Never asked for.")
    run = agent.run("Note", user="ada")
    runtime.erase(user="ada")
    assert (agent.resume(run.id).status, len(agent.model.requests)) == ("failed", 1)


@pytest.mark.parametrize("ended_by", ["cancel", "agent", "user"])
def test_a_run_that_was_cancelled_or_whose_agent_or_user_was_removed_does_not_resume(runtime, shop, ended_by):
    run = editor(runtime, shop, BUSY).run("Note", user="ada")
    if ended_by == "cancel":
        runtime.cancel(run.id)
    elif ended_by == "agent":
        removal.remove_agent(runtime.store, "agent", by="dana")
    else:
        removal.cancel_runs(runtime.store, "user", "ada", by="dana")
    run = editor(runtime, shop, NOTE, "Noted.").resume(run.id)
    assert (run.status, run.resumable, shop.done) == ("failed", False, [])
    assert runtime.store.db.read(worklog.open_runs) == []


def test_a_run_that_is_erased_just_as_it_is_resumed_does_not_resume(runtime, shop, monkeypatch):
    async def claim_then_erase(store, run_id, claim=Journal.claim):
        journal = await claim(store, run_id)
        await asyncio.to_thread(runtime.erase, user="ada")
        return journal

    agent = editor(runtime, shop, BUSY, "Never asked for.")
    run = agent.run("Note", user="ada")
    monkeypatch.setattr(Journal, "claim", claim_then_erase)
    with pytest.raises(Conflict):
        agent.resume(run.id)
    assert (runtime.get_run(run.id).status, len(agent.model.requests)) == ("failed", 1)


def test_a_called_agents_outage_is_its_callers_to_deal_with(runtime):
    inner = Agent(ScriptedModel(BUSY), name="clerk", runtime=runtime)
    run = scripted(runtime, [inner], call("clerk", prompt="Look"), "It is down.").run("Ask")
    assert statuses(run) == ["failed"] and not runtime.get_run(run.calls[0].child_run).resumable


def due_in(runtime, run):
    """Seconds until a worker takes the run up, or None if none will."""
    (due,) = runtime.store.db.read(lambda sql: sql.execute("SELECT due FROM runs WHERE id = ?", (run.id,)).fetchone())
    return due and (due - now()) / 1000


def test_a_background_run_waits_longer_each_time_and_resumes(runtime, shop):
    asks_for = ModelUnavailable("Overloaded.", retry_after=900)
    agent = editor(runtime, shop, *[BUSY] * 8, asks_for, NOTE, BUSY, "Noted.")
    run = agent.start("Note")
    for most in (5, 10, 20, 40, 80, 160, 300, 300, 900, 5):
        run = agent.resume(run.id)
        assert (run.status, run.error) == ("running", "Overloaded.")
        assert most * 0.75 - 3 <= due_in(runtime, run) <= most
    run = agent.resume(run.id)
    assert (run.output, run.error, len(shop.done), due_in(runtime, run)) == ("Noted.", None, 1, None)


def test_a_background_run_gives_up_after_an_hour_and_can_still_be_resumed(runtime, shop, monkeypatch):
    agent = editor(runtime, shop, BUSY, BUSY, BUSY, "Done.")
    run = agent.resume(agent.start("Note").id)
    for minutes, status in ((59, "running"), (60, "failed")):
        monkeypatch.setattr(outages, "now", lambda minutes=minutes: now() + minutes * 60_000)
        assert agent.resume(run.id).status == status
    assert due_in(runtime, run) is None
    assert agent.resume(run.id).output == "Done."


def test_a_wait_of_more_than_an_hour_fails_at_once(runtime, shop):
    agent = editor(runtime, shop, ModelUnavailable("Come back tomorrow.", retry_after=86_400))
    assert agent.resume(agent.start("Note").id).resumable


def test_a_background_run_waits_for_the_model_of_an_agent_that_it_called(runtime, shop):
    inner = Agent(ScriptedModel(NOTE, BUSY, "Noted."), name="clerk", tools=[shop], role="editor", runtime=runtime)
    agent = scripted(runtime, [inner], call("clerk", prompt="Note"), "Done.", role="editor")
    run = agent.resume(agent.start("Ask").id)
    assert run.status == "running" and 0 < due_in(runtime, run) <= 5
    run = agent.resume(run.id)
    assert (run.output, run.calls[0].content, len(shop.done)) == ("Done.", "Noted.", 1)


def test_a_run_that_waits_for_its_model_can_be_cancelled(runtime, shop):
    agent = editor(runtime, shop, BUSY)
    run = agent.cancel(agent.resume(agent.start("Note").id).id)
    assert (run.status, due_in(runtime, run)) == ("cancelled", None)
