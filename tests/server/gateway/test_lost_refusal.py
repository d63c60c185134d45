"""A client that never had the refusal of its repeat does not insist by sending the request again."""

import signal
import subprocess
import sys

import pytest

from tests.server.gateway.kit import ledger

ASK = '[[rules]]\nsource = "shop"\noperation = "add_note"\nrequires_approval = true\n'
SEND = """
import asyncio, os, signal, sys
from sayso import load
from sayso.runtime.pipeline.run_context import RunContext
from sayso.services.gateway import deduplication, dispatcher
from sayso.services.gateway.client import GatewayClient
from sayso.services.principal import Principal

async def send():
    with load("project") as project:
        client = GatewayClient(project.agents["support"], Principal.for_command_line(project.runtime.store), "token")
        request = dispatcher.GatewayRequest(client, "add_note", {"text": "a"})
        print((await dispatcher.CallDispatcher(project.runtime).call(request)).call.status)

dispatcher.WAIT_SECONDS = deduplication.RESEND_MS = 0
if sys.argv[1:]:
    RunContext.refuse = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
asyncio.run(send())
"""


def send(*killed):
    done = subprocess.run([sys.executable, "-c", SEND, *killed], stdout=subprocess.PIPE, text=True)
    return done.returncode or done.stdout.strip()


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["", ASK], ids=["plain", "with approval"])
def test_a_server_is_killed_as_it_refuses_a_repeat(serve, rule):
    project = serve(rule).project
    if rule:
        assert send() == "pending"
        project.runtime.approve(project.runtime.calls()[0].id, by="dana")
    assert [send(), send("killed"), send()] == ["ok", -signal.SIGKILL, "limited"]
    assert ledger(project) == ["note a"]
