"""A message whose run did not complete is never sent again as a request."""

import pytest

from sayso import tool
from sayso.core.errors import ModelError, ModelUnavailable
from sayso.core.messages import Reply, UserMessage
from sayso.models.reader import TOKEN_LIMIT
from sayso.testing import call
from tests.kit import scripted

NOTE, REFUND, MAIL = call("add_note", text="a"), call("refund", order="A", cents=1), "Mail everyone"
FILTERED = Reply("Bad wor", cut_off="a content filter stopped it")


def next_request(runtime):
    agent = scripted(runtime, [], "Hello")
    assert agent.run("Hi", conversation="c").output == "Hello"
    *earlier, closing, prompt = messages = agent.model.requests[-1].messages
    assert isinstance(earlier[0], UserMessage) and isinstance(closing, Reply) and prompt.text == "Hi"
    return "\n".join(message.text for message in messages)


@pytest.mark.parametrize("wrote", [False, True])
@pytest.mark.parametrize(
    ("how", "turn", "why"),
    [
        ("cancelled", REFUND, "stopped"),
        ("paused", REFUND, "waits for someone"),
        ("failed", Reply("Well", cut_off=TOKEN_LIMIT), "failed"),
        ("failed", ModelUnavailable("Overloaded."), "failed"),
    ],
)
def test_its_request_is_left_out_and_what_it_did_stays(runtime, shop, how, turn, why, wrote):
    agent = scripted(runtime, [shop], *[NOTE] * wrote, turn)
    run = agent.run(MAIL, conversation="c")
    assert (agent.cancel(run.id) if how == "cancelled" else run).status == how
    sent = next_request(runtime)
    assert MAIL not in sent and why in sent and ("Noted" in sent) == wrote


def test_a_stream_that_was_stopped(runtime, shop):
    updates = scripted(runtime, [shop], NOTE, "Done").stream(MAIL, conversation="c")
    next(update for update in updates if update.type == "result")
    updates.close()
    sent = next_request(runtime)
    assert MAIL not in sent and "Noted" in sent


def test_a_queued_message_that_no_worker_takes(runtime, monkeypatch):
    monkeypatch.setattr("sayso.store.repositories.turns.WORKER_WAIT_MS", 50)
    scripted(runtime, []).start(MAIL, conversation="c")
    assert MAIL not in next_request(runtime)


@pytest.mark.parametrize(
    "refusal",
    [
        FILTERED,
        Reply(cut_off="the provider stopped it (SAFETY)"),
        ModelError("answered 400: The response was filtered."),
        ModelError("answered 400: Content Exists Risk"),
    ],
)
def test_nothing_that_a_filter_may_have_refused_is_sent_again(runtime, refusal):
    @tool(severity="read-only")
    def look() -> str:
        """Look."""
        return "Bad words"

    run = scripted(runtime, [look], call("look"), refusal).run(MAIL, conversation="c")
    sent = next_request(runtime)
    assert MAIL not in sent and "Bad" not in sent and run.calls[0].id in sent


@pytest.mark.parametrize("refusal", [FILTERED, ModelError("answered 400: Content Exists Risk")])
@pytest.mark.parametrize("accepted", [False, True])
@pytest.mark.parametrize("how", ["stopped", "outage"])
def test_results_that_no_model_had_seen_are_left_out_once_a_later_turn_is_refused(
    runtime, shop, how, accepted, refusal
):
    if how == "stopped":
        updates = scripted(runtime, [shop], NOTE, "Done").stream(MAIL, conversation="c")
        next(update for update in updates if update.type == "result")
        updates.close()
    else:
        scripted(runtime, [shop], NOTE, ModelUnavailable("Overloaded.")).run(MAIL, conversation="c")
    if accepted:
        next_request(runtime)
    assert scripted(runtime, [], refusal).run("Well?", conversation="c").status == "failed"
    for _ in range(2):
        assert ("Noted" in next_request(runtime)) == accepted


def test_a_message_is_told_again_once_its_run_has_completed(runtime, shop):
    agent = scripted(runtime, [shop], REFUND, "Done")
    run = agent.run(MAIL, conversation="c")
    next_request(runtime)
    runtime.approve(run.pending[0].id, by="dana")
    agent.resume(run.id)
    assert next_request(runtime).startswith(MAIL)


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE events SET data = '{' WHERE run = ? AND type = 'prompted'",
        "UPDATE events SET data = '{' WHERE run = ? AND seq = 1",
        "DELETE FROM events WHERE run = ? AND seq = 3",
        "DELETE FROM events WHERE run = ? AND seq > 2",
        "DELETE FROM events WHERE run = ?",
    ],
)
def test_a_damaged_run_spoils_no_later_turn(runtime, shop, harm):
    agent = scripted(runtime, [shop], "Hi, Ada", NOTE, "Done", "Welcome")
    agent.run("I am Ada", conversation="c")
    run = agent.run(MAIL, conversation="c")
    agent.run("Thanks", conversation="c")
    runtime.store.db.write(lambda sql: sql.execute(harm, (run.id,)))
    sent = next_request(runtime)
    assert "I am Ada" in sent and MAIL not in sent and "damaged" in sent and "add_note (ok)" in sent
