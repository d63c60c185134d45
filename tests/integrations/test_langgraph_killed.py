"""A graph is killed with SIGKILL, and another process goes on with its thread. Each note is written once."""

import os
import signal
import subprocess
import sys
import time

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from sayso.integrations.langchain import sayso_tools
from tests.conftest import ROOT
from tests.integrations.drive import scripted_chat
from tests.integrations.shop import done

pytestmark = pytest.mark.slow

THREAD = {"configurable": {"thread_id": "t", "user_id": "u1"}}


def kill(shop, checkpoint, *notes):
    """The graph kills itself after its tools. If one of them hangs, it is killed once the others have returned."""
    command = [sys.executable, "-m", "tests.integrations.killed", checkpoint, *notes]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)}) as process:
        while "hang" in notes and process.poll() is None:
            if len(done()) == len(notes) and len(shop.runtime.calls(status="ok")) == len(notes) - 1:
                process.kill()
            time.sleep(0.02)
    assert process.returncode == -signal.SIGKILL


def saved_messages():
    with SqliteSaver.from_conn_string("graph.db") as saver:
        return [message.type for message in saver.get(THREAD)["channel_values"]["messages"]]


def go_on(shop, notes, given=None):
    """What the model is told, and the calls that wait. If the model is asked again, its calls have new ids."""
    with SqliteSaver.from_conn_string("graph.db") as saver:
        model = scripted_chat([("add_note", {"text": note}) for note in notes], prefix="after")
        state = create_agent(model, sayso_tools(shop), checkpointer=saver).invoke(given, THREAD)
    told = [message.content for message in state["messages"] if message.type == "tool"]
    return told, [shop.runtime.get_call(pause.value["call_id"]) for pause in state.get("__interrupt__", ())]


def test_after_the_tool_with_the_reply_saved(shop):
    kill(shop, "saved", "a")
    assert saved_messages() == ["human", "ai"]
    assert go_on(shop, ["a"]) == (["Noted"], [])
    assert done() == ["a"]


def test_inside_the_tool_with_the_reply_saved(shop):
    kill(shop, "saved", "hang")
    _, [lost] = go_on(shop, ["hang"])
    assert lost.status == "unknown"
    shop.runtime.resolve(lost.id, happened=True, by="dana")
    assert "took effect" in go_on(shop, ["hang"])[0][0]
    assert done() == ["hang"]


@pytest.mark.parametrize("notes", [["a"], ["a", "b"]], ids=" ".join)
def test_after_the_tool_on_default_durability(shop, notes):
    kill(shop, "lost", *notes)
    assert saved_messages() == ["human"]
    told, waiting = go_on(shop, notes[::-1])
    assert (sorted(done()), waiting) == (notes, [])
    assert ["has just succeeded" in text and text.endswith("Noted") for text in told] == [True] * len(notes)


@pytest.mark.parametrize("notes", [["hang"], ["a", "hang"]], ids=" ".join)
def test_inside_the_tool_on_default_durability(shop, notes):
    kill(shop, "lost", *notes)
    assert saved_messages() == ["human"]
    (lost,) = [call for call in shop.runtime.calls() if call.status != "ok"]
    _, [again] = go_on(shop, notes)
    assert (again.status, again.arguments, again.earlier_attempt) == ("pending", {"text": "hang"}, lost.id)
    shop.runtime.resolve(lost.id, happened=True, by="dana")
    shop.runtime.reject(again.id, by="dana", reason="It is done.")
    told, waiting = go_on(shop, notes, Command(resume=True))
    assert (sorted(done()), len(told), waiting) == (notes, len(notes), [])
