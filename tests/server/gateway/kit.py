"""A project with a shop's tools, and the official client to reach it with."""

import asyncio
import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from sayso.store.repositories import conversations
from tests.server.live import bearer

ERAS = ["auto", "legacy"]
SAYSO = [sys.executable, "-c", "import sys, sayso.cli; sys.exit(sayso.cli.main())"]
PROJECT = """
[sources.shop]
kind = "python"
module = "shop.py"

[agents.support]
description = "Helps with orders."
role = "operator"
tools = ["shop.*"]

[agents.viewer]
tools = ["shop.*"]
"""


def make_project(folder, more=""):
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("shop.py"), folder)
    (folder / "sayso.toml").write_text(PROJECT + more)
    return folder


def ledger(project):
    file = project.folder / "ledger.txt"
    return file.read_text().splitlines() if file.exists() else []


@asynccontextmanager
async def connected(live, token, agent="support", **options):
    async with httpx2.AsyncClient(headers=bearer(token), timeout=30, trust_env=False, verify=False) as http:
        transport = streamable_http_client(f"{live.url}/mcp/{agent}", http_client=http)
        async with mcp.Client(transport, **options) as client:
            yield client


def taint_of(store, token_id):
    return store.read(lambda tx: conversations.untrusted_of_token(tx, token_id))


def said(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def status(result):
    return result.meta["sayso/status"] + " again" * result.meta.get("sayso/repeat", False)


def call_of(result):
    return result.meta["sayso/call"]


async def until(condition):
    """The condition's first true value."""
    async with asyncio.timeout(30):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


def answering(*replies):
    """An elicitation callback that gives these actions, and the list of what it is asked."""
    asked, left = [], list(replies)

    async def callback(ctx, params):
        asked.append((params.message, params.requested_schema["properties"]["answer"]["type"]))
        action, *value = left.pop(0)
        return mcp.types.ElicitResult(action=action, content={"answer": value[0]} if value else None)

    return asked, callback
