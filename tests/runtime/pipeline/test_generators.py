"""A generator that a tool returns is a part of the tool."""

import asyncio
import threading

import pytest

from sayso import Limits, Result, ToolError, tool

WRITE = "mutating-recoverable"


def called(runtime, make, severity=WRITE, **options):
    @tool(severity=severity, **options)
    async def probe() -> object:
        """Probe."""
        return make()

    runtime.catalog.add([probe])
    return runtime.call("probe", role="editor")


@pytest.mark.parametrize("wrap", [lambda rows: rows, Result, lambda rows: {"rows": [rows]}])
def test_a_plain_generator_is_read_off_the_loop(runtime, wrap):
    loops = []

    def rows():
        loops.append(asyncio._get_running_loop())
        yield 1

    assert called(runtime, lambda: wrap(rows())).status == "ok" and loops == [None]


def test_an_async_generator_is_read(runtime):
    async def rows():
        yield iter([1])
        yield 2

    assert called(runtime, rows).content == [[1], 2]


@pytest.mark.parametrize(("severity", "status"), [(WRITE, "unknown"), ("read-only", "failed")])
def test_the_timeout_covers_it(runtime, severity, status):
    release = threading.Event()

    def rows():
        yield release.wait(3)

    made = called(runtime, rows, severity, timeout=0.05)
    release.set()
    assert made.status == status


@pytest.mark.parametrize(("error", "uncertain"), [(ToolError("No"), False), (ValueError("No"), True)])
def test_its_exceptions_are_the_tools(runtime, error, uncertain):
    def rows():
        yield 1
        raise error

    made = called(runtime, rows)
    assert (made.status, made.uncertain, made.content == "No") == ("failed", uncertain, not uncertain)


@pytest.mark.parametrize("item", ["x" * 600, object()], ids=["large", "no JSON"])
def test_a_write_runs_to_its_end_though_its_result_cannot_be_kept(open_runtime, item):
    done = []

    def rows():
        yield from [item] * 5
        done.append(True)

    made = called(open_runtime(limits=Limits(result_bytes=1000)), rows)
    assert (made.status, "withheld" in made.content, done) == ("ok", True, [True])
