"""The project that the server's tests serve, its people, and shorthands."""

import asyncio
import json
import re
import shutil
import sys
import threading
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from sayso.core.conversation import Conversation
from sayso.core.messages import Reply
from sayso.services.passwords import hash_password
from sayso.services.users import insert_account
from sayso.store.repositories import conversations
from sayso.store.repositories.conversations import Seen
from sayso.store.repositories.users import Account, User
from sayso.testing import ScriptedModel

PASSWORD = "correct horse battery"
USERS = (
    User(name="dana", tier="operator", admin=True),
    User(name="omar", tier="operator", agents=("support",)),
    User(name="edith", tier="editor"),
    User(name="rita", tier="reader", agents=("support",)),
)
CRM = f"""
[sources.crm]
kind = "mcp"
command = {json.dumps(sys.executable)}
args = ["crm.py"]
"""

hashed = cache(hash_password)


def write_project(folder, more=""):
    shutil.copytree(Path(__file__).with_name("project"), folder, ignore=shutil.ignore_patterns("__pycache__"))
    with (folder / "sayso.toml").open("a") as file:
        file.write(more)
    return folder


def add_users(accounts):
    """Stores the users directly, so that their one password is hashed only once."""
    store = accounts.runtime.store
    store.write(lambda tx: [insert_account(store, tx, Account(user, hashed(PASSWORD)), "test") for user in USERS])


@contextmanager
def declared_for_now(project, agent):
    """The agent is in sayso.toml within the block, and has left it afterwards."""
    project.agents.declared[agent] = {}
    yield
    del project.agents.declared[agent]


def script(project, *turns, agent="support"):
    project.agents[agent].model = model = ScriptedModel(*turns)
    return model


class Halting:
    """A model that stops in mid-sentence until it is let go."""

    name = "halting:test"

    def __init__(self):
        self.begin, self.finish = threading.Event(), threading.Event()

    async def reply(self, request, on_text=None):
        await asyncio.to_thread(self.begin.wait, 20)
        on_text("Half a ")
        await asyncio.to_thread(self.finish.wait, 20)
        return Reply("Half a\n\nsentence.")


def done(project):
    """The writes that really happened."""
    file = project.folder / "done.txt"
    return file.read_text("utf-8").splitlines() if file.exists() else []


def ok(response, status=None):
    assert response.status_code == status if status else response.is_success, (response.status_code, response.text)
    return response.json() if response.content else None


def refused(response, status):
    """The sentence that a request was refused with."""
    return ok(response, status)["detail"]


def eventually(found, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := found()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.02)
    return value


def reaches(client, run_id, status):
    """The run, once it has this status."""
    return eventually(lambda: (run := ok(client.get(f"/api/v1/runs/{run_id}")))["status"] == status and run)


def ask(client, until, prompt="Go", agent="support", **body):
    started = ok(client.post(f"/api/v1/agents/{agent}/runs", json={"prompt": prompt, **body}), 202)
    return reaches(client, started["id"], until)


def try_tool(client, tool, **arguments):
    return ok(client.post(f"/api/v1/tools/{tool}/calls", json={"arguments": arguments}))


def mark_untrusted(runtime, token, cause):
    """As if the token's gateway client had read untrusted content."""
    conversation = Conversation.of_gateway(token.id, token.user)
    where = {"agent": token.agent, "user": token.user, "token": token.id, "conversation": conversation}
    runtime.call("shop.find_order", {"order": "A1"}, **where)
    runtime.store.db.write(lambda sql: conversations.note_seen(sql, conversation.id, Seen(untrusted=cause)))


def sign_in(client, name, password=PASSWORD):
    """Gives the client a session, and the header that a page's script sends."""
    response = client.post("/sign-in", data={"name": name, "password": password})
    assert response.status_code == 303, response.text
    client.headers["X-CSRF-Token"] = re.search(r'name="csrf" content="(\w+)"', client.get("/account").text)[1]
    return client


def frames(lines):
    """Server-sent events, each as its id, its name and its data."""
    frame = {}
    for line in lines:
        if line:
            frame.update([line.split(": ", 1)])
        else:
            if "event" in frame:
                yield frame.get("id") and int(frame["id"]), frame["event"], json.loads(frame["data"])
            frame = {}
