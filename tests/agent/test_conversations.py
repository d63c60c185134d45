"""History across runs, and its window."""

from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.core.messages import Reply, ToolCall, ToolMessage, UserMessage
from sayso.core.values import new_id
from sayso.testing import call
from tests.kit import scripted


def texts(agent):
    return [message.text for message in agent.model.requests[-1].messages]


def test_a_conversation_is_apart_for_each_agent_and_user(open_runtime):
    scripted(open_runtime(), [], "Hi, Ada").run("I am Ada", user="u1", conversation="c")
    for name, user, key, earlier in [
        ("other", "u1", "c", []),
        ("agent", "u2", "c", []),
        ("agent", None, "c", []),
        ("agent", "u1", "d", []),
        ("agent", "u1", None, []),
        ("agent", "u1", "c", ["I am Ada", "Hi, Ada"]),
    ]:
        (agent := scripted(open_runtime(), [], "Who?", name=name)).run("Who am I?", user=user, conversation=key)
        assert texts(agent) == [*earlier, "Who am I?"]


def test_a_message_while_a_run_is_paused_gets_a_whole_history(runtime, shop):
    agent = scripted(runtime, [shop], call("refund", order="A", cents=1), "Still waiting")
    agent.run("Refund", conversation="c")
    assert agent.run("Any news?", conversation="c").status == "completed"
    assert "waiting for someone" in agent.model.results[0]


def test_a_window_keeps_the_opening_message(runtime, shop):
    agent = scripted(runtime, [shop], *(call("add_note", text=str(n)) for n in range(6)), "Done", window=5)
    agent.run("Open")
    assert texts(agent) == ["Open", "", "Noted", "", "Noted"]


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(1, 3), max_size=4), min_size=1, max_size=4), st.integers(1, 20))
def test_a_window_never_parts_a_call_from_its_result(runtime, shop, runs, window):
    key = new_id("key")
    for number, steps in enumerate(runs):
        turns = [[call("get_order", order="A")] * count for count in steps]
        (agent := scripted(runtime, [shop], *turns, "Done", window=window)).run(f"run {number}", conversation=key)
    kept = agent.model.requests[-1].messages
    asked = [each.id for message in kept if isinstance(message, Reply) for each in message.calls]
    assert asked == [message.call_id for message in kept if isinstance(message, ToolMessage)]
    assert isinstance(kept[0], UserMessage) and UserMessage(f"run {number}") in kept
    assert len(kept) <= max(window, 2 + (steps or [0])[-1])
    assert not steps or isinstance(kept[-1], ToolMessage)


def test_a_run_that_is_resumed_late_repeats_no_id_on_the_wire(runtime, shop):
    look = ToolCall("call_1", "get_order", '{"order": "A"}')
    agent = scripted(runtime, [shop], call("refund", order="A", cents=1), look, "Shipped", look, "Refunded", "Bye")
    first = agent.run("Refund", conversation="c")
    agent.run("Where is it?", conversation="c")
    runtime.approve(first.pending[0].id, by="dana")
    agent.resume(first.id)
    agent.run("Thanks", conversation="c")
    messages = agent.model.requests[-1].messages
    asked = [each.id for message in messages if isinstance(message, Reply) for each in message.calls]
    assert len(set(asked)) == 3 and asked == [
        message.call_id for message in messages if isinstance(message, ToolMessage)
    ]
