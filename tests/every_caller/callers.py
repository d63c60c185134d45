"""Every way of making a call, behind one interface.

A caller is a context that gives `ask(conversation, *calls)`. That is one message from the user `u1` to the agent
`support`, whose model answers with the calls, each a tool and its arguments, in one reply each. A program has neither
a model nor a conversation, and just makes the calls. `ask` returns the function that goes on after a decision.
"""

import json
import os
import time
from collections import Counter
from contextlib import chdir, contextmanager
from functools import partial

import mcp
import pytest
from anyio.from_thread import start_blocking_portal

from sayso.cli import execute
from sayso.core.messages import Reply, ToolCall, UserMessage
from sayso.services import tokens
from sayso.store.repositories.users import User
from tests.integrations.drive import DRIVERS
from tests.server.a2a import test_endpoint as a2a
from tests.server.accounts import admin
from tests.server.gateway.kit import connected
from tests.server.gateway.test_stdio import command


class Obedient:
    """A model that makes the calls that the user's latest message lists, one in each reply."""

    name = "obedient:model"

    async def reply(self, request, on_text=None):
        for message in request.messages:
            if isinstance(message, UserMessage):
                prompt, replies = message.text, 0
            elif isinstance(message, Reply):
                replies += 1
        left = json.loads(prompt)[replies:]
        return Reply(calls=(ToolCall("", wire_name(left[0][0]), json.dumps(left[0][1])),)) if left else Reply("Done.")


def wire_name(tool):
    return tool.removeprefix("shop.").replace(".", "__")


def obedient_agent(live):
    agent = live.project.agents["support"]
    agent.model = Obedient()
    return agent


def at_rest(live, run_id=None):
    """Waits for the server to take a run, or else the latest, as far as it goes. Returns the function that does so."""
    runtime = live.project.runtime
    run_id = run_id or runtime.runs(limit=1)[0].id
    for _ in range(6000):
        run = runtime.get_run(run_id)
        if run.status.ended or (run.status == "paused" and run.pending + run.unknown):
            return partial(at_rest, live, run_id)
        time.sleep(0.005)
    pytest.fail(f"The run is still {run.status}.")


def one_by_one(make):
    return lambda conversation, *calls: [make(*call) for call in calls][-1]


@contextmanager
def python_call(live):
    def make(tool, arguments):
        made = live.project.runtime.call(tool, arguments, agent="support", user="u1")
        return partial(live.project.resume, made.run_id)

    yield one_by_one(make)


@contextmanager
def python_agent(live):
    def ask(conversation, *calls):
        run = obedient_agent(live).run(json.dumps(calls), user="u1", conversation=conversation)
        return partial(live.project.resume, run.id)

    yield ask


@contextmanager
def command_line(live):
    def sayso(*arguments):
        with chdir(live.project.folder):
            execute(list(arguments))

    def make(tool, arguments):
        sayso("call", tool, "--args", json.dumps(arguments), "--agent", "support", "--user", "u1")
        return partial(sayso, "resume", live.project.runtime.runs(limit=1)[0].id)

    yield one_by_one(make)


@contextmanager
def api_run(live):
    def ask(conversation, *calls):
        body = {"prompt": json.dumps(calls), "conversation": conversation}
        return at_rest(live, client.post("/api/v1/agents/support/runs", json=body).raise_for_status().json()["id"])

    obedient_agent(live)
    with live.client(live.token(agent="support", user="u1")) as client:
        yield ask


@contextmanager
def api_call(live):
    def make(tool, arguments):
        body = {"arguments": arguments, "agent": "support"}
        client.post(f"/api/v1/tools/{tool}/calls", json=body).raise_for_status()
        return at_rest(live)

    live.accounts.add_user(User(name="u1", tier="operator", agents=("support",)), "a long test password", by="test")
    with live.client(live.token(user="u1")) as client:
        yield one_by_one(make)


@contextmanager
def mcp_client(live, connection):
    """A client has one conversation at a time, and a reset starts the next."""
    runtime, present = live.project.runtime, {}

    def make(tool, arguments):
        portal.call(client.call_tool, wire_name(tool), arguments)
        present.setdefault("token", runtime.store.state(runtime.runs(limit=1)[0].id).start.caller.token)
        return partial(make, tool, arguments)

    def ask(conversation, *calls):
        if "token" in present and conversation != present["conversation"]:
            tokens.reset_taint(runtime, admin(runtime), present["token"])
        present["conversation"] = conversation
        return one_by_one(make)(conversation, *calls)

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(connection) as client:
        yield ask


def gateway(live, mode):
    return mcp_client(live, connected(live, live.token(agent="support", user="u1"), mode=mode))


def stdio(live):
    program, *arguments = command(live.project)
    child = mcp.StdioServerParameters(command=program, args=arguments, env=dict(os.environ))
    return mcp_client(live, mcp.Client(child))


@contextmanager
def a2a_client(live):
    def ask(conversation, *calls):
        task = portal.call(partial(a2a.send, client, json.dumps(calls), context_id=conversation))
        return at_rest(live, task.id)

    obedient_agent(live)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(a2a.connected(live)) as client:
        yield ask


@contextmanager
def adapter(live, drive):
    agent, messages = live.project.agents["support"], Counter()

    def ask(conversation, *calls):
        first, *then = [(wire_name(tool), arguments) for tool, arguments in calls]
        step = drive(agent, *first, then=then, user="u1", thread=conversation, earlier=messages[conversation])
        messages[conversation] += 1
        return step.go_on

    yield ask


PROGRAMS = {"python call": python_call, "command line": command_line, "api call": api_call}
MCP_CLIENTS = {
    "gateway": partial(gateway, mode="auto"),
    "gateway with a handshake": partial(gateway, mode="legacy"),
    "stdio": stdio,
}
"""Models whose replies and users' messages Sayso does not see."""
CHATS = {
    "python agent": python_agent,
    "api run": api_run,
    "a2a": a2a_client,
    **{name: partial(adapter, drive=drive) for name, drive in DRIVERS.items()},
}
MODELS = MCP_CLIENTS | CHATS
CALLERS = PROGRAMS | MODELS
