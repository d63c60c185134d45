"""A project whose tools leave lines in a file, and a model that makes the calls that its prompt lists."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.cli.model_server import ModelServer, call

PROJECT = """
[sources.shop]
kind = "python"
module = "tools.py"

[agents.clerk]
model = "openai-chat:test"
role = "operator"
tools = ["shop.*"]
"""

TOOLS = '''
import asyncio
import os
from pathlib import Path

from sayso import Context, tool

HERE = Path(__file__).parent


async def act(name, ctx, hold, seconds):
    """Leaves its line at once, and then takes its time, or waits for the file `go`."""
    with (HERE / "ledger").open("a") as ledger:
        ledger.write(f"{name} {ctx.call_id} {os.getpid()}\\n")
    await asyncio.sleep(seconds)
    while hold and not (HERE / "go").exists():
        await asyncio.sleep(0.02)
    return "written"


@tool(severity="mutating-recoverable")
async def write(name: str, ctx: Context, hold: bool = False, seconds: float = 0) -> str:
    """Write a line."""
    return await act(name, ctx, hold, seconds)


@tool(severity="destructive")
async def gated(name: str, ctx: Context, hold: bool = False, seconds: float = 0) -> str:
    """Write a line, with approval."""
    return await act(name, ctx, hold, seconds)


@tool(severity="mutating-recoverable")
async def scarce(name: str, ctx: Context, hold: bool = False, seconds: float = 0) -> str:
    """Write a line, under a limit."""
    return await act(name, ctx, hold, seconds)
'''

ANSWER = "All of it is done."


def create(folder, more=""):
    (folder / "sayso.toml").write_text(PROJECT + more)
    (folder / "tools.py").write_text(TOOLS)


def prompt(*calls):
    """The prompt that has the model make these calls, one a turn."""
    return json.dumps(calls)


def model():
    def turn(request):
        messages = request["messages"]
        calls = json.loads(next(message["content"] for message in messages if message["role"] == "user"))
        done = sum(message["role"] == "tool" for message in messages)
        return calls[done] if done < len(calls) else ANSWER

    server = ModelServer(otherwise=turn)
    server.socket.listen(1024)
    return server


def ledger(folder=Path()):
    """Each line's name, call and process."""
    path = folder / "ledger"
    return [tuple(line.split()) for line in path.read_text().splitlines()] if path.exists() else []


def names():
    return [name for name, _, _ in ledger()]


def command(*arguments, folder=Path(), env=None, log="log"):
    """A `sayso` process, whose output is added to a file in the folder."""
    with (folder / log).open("a") as output:
        program = Path(sys.executable).with_name("sayso")
        return subprocess.Popen(
            [program, *arguments], cwd=folder, env=os.environ | (env or {}), stdout=output, stderr=output
        )


__all__ = ["ANSWER", "call", "command", "create", "ledger", "model", "names", "prompt"]
