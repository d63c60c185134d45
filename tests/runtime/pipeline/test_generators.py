"""A generator that a tool returns is a part of the tool."""

import asyncio
import threading
import time

import pytest

from sayso import Limits, Result, ToolError, tool
from sayso.core.threads import running_threads
from sayso.runtime.pipeline.generators import read_generators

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


def test_a_failure_stays_a_failure_though_its_generator_cannot_be_kept(runtime):
    made = called(runtime, lambda: Result(iter([object(), 1]), failed=True))
    assert (made.status, "withheld: it is not JSON" in made.content) == ("failed", True)


def test_a_reads_async_generator_is_read_only_until_it_is_too_large(open_runtime):
    read = []

    async def rows():
        for number in range(5):
            read.append(number)
            yield "x" * 600

    assert (called(open_runtime(limits=Limits(result_bytes=1000)), rows, "read-only").status, read) == (
        "failed",
        [0, 1],
    )


def test_an_async_generator_that_never_waits_is_timed_out(runtime):
    async def rows():
        for _ in range(5):
            time.sleep(0.01)
            yield 1

    assert called(runtime, rows, "read-only", timeout=0.01).status == "failed"


@pytest.mark.parametrize(
    ("severity", "first", "is_finished"), [("read-only", 1, False), (WRITE, 1, True), (WRITE, object(), False)]
)
async def test_after_a_timeout_only_a_write_whose_result_is_sound_is_read_on(severity, first, is_finished):
    begun, release, finished = threading.Event(), threading.Event(), []
    running_threads.set(threads := set())

    def rows():
        yield first
        begun.set()
        yield release.wait()
        finished.append(True)

    reading = asyncio.ensure_future(read_generators(rows(), 1000, is_write=severity == WRITE))
    await asyncio.to_thread(begun.wait)
    reading.cancel()
    await asyncio.wait([reading])
    (thread,) = threads
    release.set()
    await asyncio.to_thread(thread.exception)
    assert bool(finished) is is_finished


def test_a_result_that_holds_itself_is_withheld(runtime):
    rows = [iter([1])]
    rows.append(rows)
    assert "nested too deeply" in called(runtime, lambda: rows).content


def test_a_success_stays_a_success_though_its_generator_cannot_be_kept(runtime):
    assert called(runtime, lambda: Result(iter([object()]))).status == "ok"
