"""A graph on LangGraph's SQLite checkpointer: `python -m tests.integrations.killed start|resume NOTE`."""

import json
import os
import signal
import sys

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langgraph.checkpoint.sqlite import SqliteSaver

from sayso.integrations.langchain import sayso_tools
from tests.integrations.drive import scripted_chat
from tests.integrations.shop import open_shop

mode, note = sys.argv[1:]


@wrap_tool_call
def die_before_the_checkpoint(request, handler):
    result = handler(request)
    if mode == "start":
        os.kill(os.getpid(), signal.SIGKILL)
    return result


with SqliteSaver.from_conn_string("graph.db") as saver:
    model, tools = scripted_chat([("add_note", {"text": note})]), sayso_tools(open_shop())
    graph = create_agent(model, tools, middleware=[die_before_the_checkpoint], checkpointer=saver)
    config = {"configurable": {"thread_id": "t", "user_id": "u1"}}
    state = graph.invoke({"messages": [("user", "Go")]} if mode == "start" else None, config, durability="sync")
    told = [message.content for message in state["messages"] if message.type == "tool"]
    print(json.dumps({"told": told, "waiting": [pause.value for pause in state.get("__interrupt__", ())]}))
