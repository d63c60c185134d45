"""A project in the test's folder, whose agent talks to a scripted server."""

import json
import sys
from pathlib import Path

import pytest

from tests.cli.model_server import ModelServer

ODD_SERVER = Path(__file__).parents[1] / "sources" / "servers" / "odd.py"
TOOLS = '''
import atexit, os, subprocess, sys, time
from pathlib import Path
from pydantic import SecretStr
from sayso import Context, OutcomeUnknown, Question, Settings, tool

def write(line):
    with Path("ledger").open("a") as ledger:
        print(line, file=ledger)

class Greeting(Settings):
    greeting: str = "Hello"
    offset: int = 0

class Payments(Settings):
    api_key: SecretStr

@tool(severity="read-only")
def hello(name: str, settings: Greeting) -> str:
    """Greet someone."""
    return f"{settings.greeting}, {name}!"

@tool(severity="destructive", describe_action=lambda order, cents: f"Refund {cents} on {order}")
def refund(order: str, cents: int) -> str:
    """Refund an order."""
    write(f"{order} {cents}")
    return "Refunded"

@tool(severity="mutating-recoverable")
def send(wait: bool = False) -> str:
    """Lose the outcome of the first attempt."""
    first = not Path("ledger").exists()
    write("sent")
    time.sleep(60 * wait)
    if first:
        raise OutcomeUnknown("The line went dead.")
    return "Sent"

@tool(severity="read-only")
def choose(ctx: Context) -> dict:
    """Ask for a size."""
    if ctx.answer:
        return ctx.answer.value
    fields = {"size": {"type": "integer"}, "gift": {"type": "boolean"}, "code": {"type": "string"}}
    raise Question("Which size?", schema={"type": "object", "properties": fields, "required": ["size"]})

@tool(severity="read-only", external=True)
def locate() -> str:
    """Ask the browser where it is."""

@tool(severity="read-only")
def noisy() -> str:
    """Print in every way."""
    print("by print")
    os.write(1, b"by descriptor")
    subprocess.run([sys.executable, "-c", "print('by a child')"])
    atexit.register(print, "at exit")
    return "done"

@tool(severity="read-only")
def leak(settings: Payments) -> str:
    """Raise the key."""
    raise RuntimeError(settings.api_key.get_secret_value())
'''
TOML = """
[sources.shop]
kind = "python"
module = "shop.py"

[agents.clerk]
model = "openai-chat:test"
role = "operator"
tools = ["shop.*"]
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "shop.py").write_text(TOOLS)
    (tmp_path / "sayso.toml").write_text(TOML)
    return tmp_path


@pytest.fixture
def ledger(tmp_path):
    """Reads what the tools really did."""
    file = tmp_path / "ledger"
    return lambda: file.read_text().splitlines() if file.exists() else []


@pytest.fixture
def model(project, monkeypatch):
    with ModelServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def files(tmp_path):
    """Declares a real MCP server as the source `files`. The function that it gives sets the server's tools."""
    keys = f"command = {json.dumps(sys.executable)}\nargs = [{json.dumps(str(ODD_SERVER))}]\n"
    with (tmp_path / "sayso.toml").open("a") as file:
        file.write(f'\n[sources.files]\nkind = "mcp"\n{keys}')

    def offer(**tools):
        listed = [{"name": name, "inputSchema": {"type": "object"}, **more} for name, more in tools.items()]
        (tmp_path / "tools.json").write_text(json.dumps(listed))

    offer(get_report={"annotations": {"readOnlyHint": True}}, purge_cache={})
    return offer
