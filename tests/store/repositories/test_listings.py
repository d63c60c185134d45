"""Finding calls by a set of statuses, by id, and by part of a tool's name."""

import inspect

import pytest

from sayso import ConfigError, tool
from sayso.store.repositories.tool_names import NO_SUCH_TOOL
from tests.kit import scripted


@tool(severity="read-only")
def get_invoice(fail: bool = False) -> str:
    """Reads an invoice."""
    if fail:
        raise ValueError("The archive is closed.")
    return "paid"


@tool(severity="read-only")
def get_invoice_lines() -> str:
    """Reads an invoice's lines."""
    return "none"


@pytest.fixture
def made(runtime):
    agent = scripted(runtime, [get_invoice, get_invoice_lines])
    asked = [("get_invoice", {}), ("get_invoice", {"fail": True}), ("get_invoice_lines", {}), ("made_up", {})] * 3
    return [runtime.call(name, arguments, agent=agent) for name, arguments in asked][::-1]


def test_several_statuses_are_listed_together_and_paged(runtime, made):
    expected = [call for call in made if call.status != "ok"]
    first = runtime.calls(status="failed,invalid", limit=4)
    assert first + runtime.calls(status="failed,invalid", before=first[-1].id) == expected
    assert [run.id for run in runtime.runs(status="failed,invalid")] == [call.run_id for call in expected]
    with pytest.raises(ConfigError, match="invald"):
        runtime.calls(status="failed,invald")


def test_a_search_finds_words_of_a_tools_name(runtime, made):
    assert runtime.calls(search="Get invoice") == [call for call in made if "invoice" in call.tool]
    assert runtime.calls(search="lines", limit=2) == [call for call in made if "lines" in call.tool][:2]
    assert len(runtime.runs(search="lines")) == 3
    assert runtime.calls(search="%") == runtime.runs(search="refund") == []
    assert {call.tool for call in runtime.calls(tool="local.get_invoice", search="invoice")} == {"local.get_invoice"}
    assert runtime.calls(tool=NO_SUCH_TOOL) == [call for call in made if call.tool == "made_up"]


def test_a_search_finds_an_id_or_its_start(runtime, made):
    wanted = made[5]
    for typed in (wanted.id, wanted.run_id, f" {wanted.run_id[:20].upper()} "):
        assert runtime.calls(search=typed) == [wanted]
        assert [run.id for run in runtime.runs(search=typed)] == [wanted.run_id]
    assert runtime.calls(search=wanted.id[:-1] + "2") == []


@pytest.mark.parametrize("method", ["runs", "calls", "aruns", "acalls"])
def test_the_filters_are_named_parameters(runtime, method):
    parameters = inspect.signature(getattr(runtime, method)).parameters
    assert {"owner", "agent", "user", "tool", "status", "since", "until", "before", "limit"} <= parameters.keys()
    assert {each.kind for each in parameters.values()} == {inspect.Parameter.KEYWORD_ONLY}
