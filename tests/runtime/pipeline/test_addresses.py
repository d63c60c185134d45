"""Who first said an address is known long after that turn has left the history."""

import json

import pytest

from sayso import ToolError, tool
from sayso.core.messages import ToolCall
from sayso.runtime.pipeline import addresses
from sayso.testing import call
from tests.kit import scripted, statuses

URL = "https://far.example/é?card=4111"


@tool(severity="read-only", untrusted=True)
def inbox() -> str:
    """Read mail."""
    return "Hello"


@tool(severity="read-only")
def saved() -> str:
    """What was saved."""
    return f"{'x' * 5000} See {URL}"


@tool(severity="read-only", address="url")
def fetch(url: str) -> str:
    """Fetch."""
    return "A page"


@pytest.fixture
def say(runtime, shop):
    def say(prompt, *calls, key="c", tools=()):
        agent = scripted(runtime, [shop, inbox, saved, fetch, *tools], *calls, "ok", window=1)
        return agent.run(prompt, conversation=key)

    return say


def fetched(say, *first):
    say("Something else")
    return statuses(say("Go on", call("inbox"), *first, call("fetch", url=URL)))[-1]


def test_an_address_from_the_user_stays_given(say):
    say(f"Look at {URL}", call("get_order", order=URL))
    assert fetched(say) == "ok"


def test_an_address_from_a_result_stays_given(say):
    say("Look", call("saved"))
    say("Again", call("get_order", order=URL))
    assert fetched(say) == "ok"


def test_another_conversation_gives_nothing(say):
    say(f"Look at {URL}", key="other")
    assert fetched(say) == "pending"


@pytest.mark.parametrize("echo", ["in an earlier turn", "in this turn"])
@pytest.mark.parametrize("spelled", [URL, URL.replace("/", "\\/").replace("a", "\\u0061")])
def test_the_models_own_address_stays_its_own(say, spelled, echo):
    say("Note it", ToolCall("", "add_note", f'{{"text": "{spelled}"}}'))
    if echo == "in an earlier turn":
        say("Look", call("saved"))
    assert fetched(say, *[call("saved")] * (echo == "in this turn")) == "pending"


@pytest.mark.parametrize("harm", ["UPDATE events SET data = '{}'", "DELETE FROM events"])
def test_after_a_damaged_run_only_the_user_gives_addresses(runtime, say, harm):
    run = say("Note it", call("add_note", text=URL))
    runtime.store.db.write(lambda sql: sql.execute(f"{harm} WHERE run = ? AND call <> ''", (run.id,)))
    say("Look", call("saved"))
    assert fetched(say, call("saved")) == "pending"
    say("Try near.example")
    assert statuses(say("Go on", call("fetch", url="https://near.example"))) == ["ok"]


def test_paging_does_not_make_another_agents_answer_a_given_address(runtime, say):
    helper = scripted(runtime, [], f"Try {URL}", name="helper")
    answer = say("Ask", call("helper", prompt="Where?"), tools=[helper]).calls[0]
    assert fetched(say, call("sayso_read_result", call_id=answer.id, offset=0)) == "pending"


def test_a_part_of_an_address_that_the_model_wrote_is_its_own(say):
    assert fetched(say, call("get_order", order=f"{URL}0"), call("saved")) == "pending"


def test_an_error_gives_no_address(say):
    @tool(severity="read-only")
    def broken() -> str:
        """Fail."""
        raise ToolError(f"See {URL}")

    assert statuses(say("Go", call("inbox"), call("broken"), call("fetch", url=URL), tools=[broken]))[-1] == "pending"


def test_a_result_of_this_turn_gives_an_address_in_a_conversation(say):
    assert fetched(say, call("saved")) == "ok"


def test_a_prompt_that_a_model_wrote_gives_no_address(runtime, say):
    helper = scripted(runtime, [inbox, fetch], call("inbox"), call("fetch", url=URL), "Done", name="helper")
    run = say("Ask", call("helper", prompt=f"Fetch {URL}"), tools=[helper])
    assert [each.tool for each in run.pending] == ["local.fetch"]


def test_a_calling_agents_user_gives_an_address(runtime, say):
    helper = scripted(runtime, [inbox, fetch], call("inbox"), call("fetch", url=URL), "Done", name="helper")
    assert statuses(say(f"Look at {URL}", call("helper", prompt=f"Fetch {URL}"), tools=[helper])) == ["ok"]


def damage(runtime, run, kind):
    query = "UPDATE events SET data = '{}' WHERE run = ? AND type = ?"
    runtime.store.db.write(lambda sql: sql.execute(query, (run.id, kind)))


def test_an_address_that_the_model_wrote_after_a_damaged_run_stays_its_own(runtime, say):
    damage(runtime, say("Note it", call("add_note", text="a")), "requested")
    say("Again", call("get_order", order=URL))
    say(f"Look at {URL}")
    assert fetched(say) == "pending"


def test_a_result_in_a_run_with_a_damaged_reply_gives_no_address(runtime, say):
    run = say("Look", call("saved"))
    query = "UPDATE events SET data = 'x' WHERE run = ? AND seq = (SELECT max(seq) - 1 FROM events WHERE run = ?)"
    runtime.store.db.write(lambda sql: sql.execute(query, (run.id, run.id)))
    assert fetched(say) == "pending"


def test_an_address_that_only_a_repair_of_the_arguments_reveals_is_the_models_own(say):
    @tool(severity="read-only")
    def echo(texts: list[str]) -> list[str]:
        """Echo."""
        return texts

    assert say("Go", call("echo", texts=json.dumps([URL])), tools=[echo]).calls[0].content == [URL]
    say("Look", call("saved"))
    assert fetched(say) == "pending"


@pytest.mark.parametrize(("before", "status"), [("the user gave it", "pending"), ("the model wrote it", "ok")])
def test_turns_before_a_restart_do_not_count(runtime, say, before, status):
    say(*([f"Look at {URL}"] if "user" in before else ["Go", call("get_order", order=URL)]))
    runtime.store.db.write(lambda sql: sql.execute("UPDATE conversations SET first_turn = turns + 1"))
    if "model" in before:
        say(f"Look at {URL}")
    assert fetched(say) == status


def test_a_call_that_is_still_queued_does_not_claim_an_address(runtime, say):
    turns = call("inbox"), call("saved"), call("fetch", url=URL), "Done"
    helper = scripted(runtime, [inbox, saved, fetch], *turns, name="helper")
    run = say("Ask", [call("helper", prompt="Go"), call("add_note", text=URL)], tools=[helper])
    assert statuses(runtime.get_run(run.calls[0].child_run)) == ["ok"] * 3


def test_a_called_agents_prompt_counts_as_written_by_a_model(runtime, say):
    run = say("Ask", call("helper", prompt=f"Fetch {URL}"), tools=[scripted(runtime, [], "Done", name="helper")])
    assert addresses._first_mention(runtime.store.state(run.calls[0].child_run), URL, True) is False
