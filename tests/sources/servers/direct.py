"""Using a source as the pipeline does, with no pipeline."""

import asyncio
import json
import time
from contextlib import suppress

import psutil
import pytest

from sayso.core.errors import RemoteError
from sayso.core.operation import Invocation
from sayso.core.values import Answer, Context


def reveal(credential):
    return credential


async def tools(source, reveal=reveal):
    return {operation.name: operation for operation in await source.operations(reveal)}


async def run(operation, arguments=None, answer=None):
    return await operation.run(Invocation(operation.parse(arguments or {}).values, Context(answer=answer)))


async def call(source, name, arguments=None, answer=None):
    return await run((await tools(source))[name], arguments, answer)


async def report_of(calling):
    """The tool's own error report, which the call must end in."""
    with pytest.raises(RemoteError) as caught:
        await calling
    assert caught.value.reported and caught.value.result.failed
    return caught.value


def answer_to(question, value):
    """The question's state makes the same trip through JSON as in the store."""
    return Answer(value, json.loads(json.dumps(question.state)))


async def until(condition, seconds=20):
    """Waits for a plain or async condition."""
    deadline = time.monotonic() + seconds
    while not (await found if asyncio.iscoroutine(found := condition()) else found):
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.02)


class Ledger:
    """What a server really did, in a file, whichever process it runs in."""

    def __init__(self, folder):
        self.path = folder / "ledger"

    def add(self, line):
        with self.path.open("a") as file:
            print(line, file=file)

    @property
    def lines(self):
        return self.path.read_text().splitlines() if self.path.exists() else []

    def clear(self):
        self.path.unlink(missing_ok=True)


def alive(pids):
    """Those of the processes that still run."""
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found
