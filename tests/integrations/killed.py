"""A graph on LangGraph's SQLite checkpointer: `python -m tests.integrations.killed saved|lost NOTE...`.

Its model asks for all the notes in one reply. It dies by SIGKILL once
every tool has returned. With `lost` the graph has LangGraph's default durability, which saves in the background, and
the saver is so slow that the model's reply is never saved.
"""

import os
import signal
import sys
import threading

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langgraph.checkpoint.sqlite import SqliteSaver

from sayso.integrations.langchain import sayso_tools
from tests.integrations.drive import scripted_chat
from tests.integrations.shop import open_shop

checkpoint, *notes = sys.argv[1:]
message_saved, returned = threading.Event(), threading.Barrier(len(notes))
losing = checkpoint == "lost"


class SlowSaver(SqliteSaver):
    """Saves the user's message, and never finishes saving anything after it."""

    def put(self, config, saved, metadata, versions):
        if message_saved.is_set():
            threading.Event().wait()
        config = super().put(config, saved, metadata, versions)
        if metadata["step"] == 0:
            message_saved.set()
        return config

    def put_writes(self, *_, **__):
        """A task's result would be saved here, ahead of the next checkpoint."""


@wrap_tool_call
def die_before_the_checkpoint(request, handler):
    if losing:
        message_saved.wait()
    handler(request)
    returned.wait()
    os.kill(os.getpid(), signal.SIGKILL)


with (SlowSaver if losing else SqliteSaver).from_conn_string("graph.db") as saver:
    model = scripted_chat([("add_note", {"text": note}) for note in notes], prefix="before")
    graph = create_agent(model, sayso_tools(open_shop()), middleware=[die_before_the_checkpoint], checkpointer=saver)
    config = {"configurable": {"thread_id": "t", "user_id": "u1"}}
    options = {} if losing else {"durability": "sync"}
    graph.invoke({"messages": [("user", "Go")]}, config, **options)
