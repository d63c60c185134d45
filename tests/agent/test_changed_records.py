"""What was changed in the store behind Sayso's back neither reaches another conversation nor stops its own."""

import pytest

from sayso.store.repositories import conversations
from sayso.testing import call
from tests.agent.small_model import page
from tests.kit import scripted


def change(runtime, statement, *values):
    runtime.store.db.write(lambda sql: sql.execute(statement, values))


@pytest.mark.parametrize("other", [{"user": "bob"}, {"user": "ada", "owner": "rival"}], ids=["user", "owner"])
def test_a_run_that_was_moved_to_another_conversation_is_not_read_there(runtime, other):
    theirs = scripted(runtime, [page], call("page", number=4711), "Secret answer", owner=other.get("owner")).run(
        "Secret request", user=other["user"], conversation="c"
    )
    first = scripted(runtime, [], "Hello").run("Hi", user="ada", conversation="c")
    scripted(runtime, [], "Fine").run("How are you?", user="ada", conversation="c")
    ours = runtime.store.state(first.id).conversation_id
    change(runtime, "UPDATE runs SET turn = 2 WHERE id = ?", first.id)
    change(runtime, "UPDATE runs SET thread = ? WHERE id = ?", ours, theirs.id)

    agent = scripted(runtime, [], call("sayso_read_result", call_id=theirs.calls[0].id, offset=0), "Nothing")
    run = agent.run("What was said?", user="ada", conversation="c")
    sent = str(agent.model.requests)
    assert run.status == "completed" and "How are you?" in sent
    assert "Secret" not in sent and "4711" not in sent
    assert "Secret" not in runtime.store.db.read(lambda sql: conversations.first_message(sql, ours))


def test_no_change_to_an_event_stops_the_conversation(runtime):
    changes = ["data = NULL", "data = '[]'", "type = 'replied'", "type = 'prompted'", "type = 'ended'", "type = 'x'"]
    changes += ["type = 'noted'", "call = ''", "call = 'x'", "status = ''", "status = 'ok'", "status = 'running'"]
    for seq in range(1, 9):
        for changed in changes:
            key = f"{seq}: {changed}"
            run = scripted(runtime, [page], call("page", number=1), "Done").run("Read", conversation=key)
            change(runtime, f"UPDATE events SET {changed} WHERE run = ? AND seq = ?", run.id, seq)
            assert scripted(runtime, [page], "Hello").run("Hi", conversation=key).output == "Hello", key
