"""What tools and callers hand over is bounded, and never breaks a run or a listing."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

import pytest
from pydantic import BaseModel

from sayso import ConfigError, Context, Limits, Result, Runtime, ToolError, tool
from sayso.testing import call
from tests.kit import scripted, statuses, whole_log

SMALL = Limits(result_bytes=1000, state_bytes=2000, prompt_bytes=100, error_characters=500)


class Page(BaseModel):
    rows: Iterable[int]


@dataclass(frozen=True)
class Sheet:
    rows: Iterable[int]


def nested(levels):
    value = {}
    for _ in range(levels):
        value = {"a": value}
    return value


def circle():
    value = []
    value.append(value)
    return value


@pytest.fixture
def runtime():
    with Runtime("store.db", limits=SMALL) as runtime:
        yield runtime


def called(runtime, function, **options):
    runtime.catalog.add([tool(name="probe", description="Probe.", **{"severity": "read-only", **options})(function)])
    return runtime.call("probe", role="editor")


@pytest.mark.parametrize(
    "make",
    [lambda: b"\xff\xd8", lambda: nested(220), lambda: nested(5000), circle, lambda: "x" * 2000, count],
    ids=["bytes", "deep", "deeper", "circle", "large", "endless"],
)
def test_a_state_that_cannot_be_stored_is_left_out_and_reported(runtime, make):
    @tool(severity="mutating-recoverable")
    def upload(ctx: Context) -> str:
        """Upload."""
        ctx.state.update(bad=make(), good=1)
        return "Uploaded"

    run = scripted(runtime, [upload], call("upload"), "Done").run("Go", state={"bad": "old"})
    assert (run.output, statuses(run)) == ("Done", ["ok"])
    assert runtime.store.state(run.id).tool_state == {"bad": "old", "good": 1}
    assert "ctx.state['bad'] was not kept" in runtime.calls()[0].error


def test_the_state_is_bounded_as_a_whole(runtime):
    @tool(severity="read-only")
    def note(key: str, ctx: Context) -> None:
        """Note."""
        ctx.state[key] = "x" * 900

    run = scripted(runtime, [note], *(call("note", key=key) for key in "abc"), "Done").run("Go")
    assert list(runtime.store.state(run.id).tool_state) == ["a", "b"]


WRAPPERS = [lambda rows: rows, lambda rows: {"rows": [rows]}, Result, lambda rows: Page(rows=rows), Sheet]
WRAPPERS += [lambda rows: iter([rows]), lambda rows: Result("", sources=rows), lambda rows: Result("", audit=rows)]


@pytest.mark.parametrize("options", [{}, {"cache_for": 60}])
@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_generator_is_read_only_as_far_as_the_limit(runtime, wrap, options):
    rows = iter(range(1200))
    made = called(runtime, lambda: wrap(rows), **options)
    assert (made.status, "larger than 1,000 bytes" in made.content) == ("failed", True)
    assert next(rows) < 300


def test_a_small_generator_is_a_list(runtime):
    def rows():
        row = {}
        for row["n"] in range(2):
            yield row

    made = called(runtime, lambda: [rows(), Page(rows=iter([1])), Sheet(iter([2]))])
    assert made.content == [[{"n": 0}, {"n": 1}], {"rows": [1]}, {"rows": [2]}]


@pytest.mark.parametrize("kind", [ToolError, ValueError])
def test_an_exceptions_text_is_shortened_without_cutting_a_secret(runtime, kind):
    runtime.admin.set_secret("key", "abcdefghij")

    def fail() -> None:
        raise kind("abcdefghij" * 50_000 + " the end")

    made = called(runtime, fail)
    text = made.error or made.content
    assert len(text) <= 500 and "Shortened" in text and text.rstrip().endswith("the end")
    assert len(log := whole_log(runtime)) < 5000 and "]a" not in log and "j[" not in log


@pytest.mark.parametrize(
    ("prompt", "options", "words"),
    [
        ("é" * 51, {}, "prompt_bytes"),
        ("Go", {"subject": "x" * 2000}, "`subject`.*state_bytes"),
        ("Go", {"state": {"rows": count()}}, "`state`.*state_bytes"),
        ("Go", {"state": nested(5000)}, "must be JSON"),
    ],
)
def test_too_large_an_input_is_refused_before_anything_is_stored(runtime, shop, prompt, options, words):
    agent = scripted(runtime, [shop], "Done")
    for begin in (agent.run, agent.start):
        with pytest.raises(ConfigError, match=words):
            begin(prompt, **options)
    with pytest.raises(ConfigError, match="state_bytes"):
        runtime.call("get_order", {"order": "A"}, subject="x" * 2000)
    assert runtime.runs() == []
