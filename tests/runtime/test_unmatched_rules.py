"""A rule is never ignored in silence, and a tool cannot shed its rules."""

import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from sayso import Agent, ConfigError, Rule, Runtime, tool
from sayso.core.errors import SourceError
from sayso.sources import PythonSource
from sayso.testing import call
from sayso.tools import operations_of
from tests.kit import scripted, statuses

SMALL = {"deny_when": "args.cents > 100"}
MODULE = '''
from sayso import tool

@tool(severity="mutating-recoverable")
def credit(cents: int) -> str:
    """Credit."""
    return "Credited"

class Till:
    def __init__(self, name):
        self.name = name

    @tool(severity="mutating-recoverable")
    def charge(self, cents: int) -> str:
        """Charge."""
        return self.name

till = Till("the project's")
'''


@tool(severity="mutating-recoverable")
async def credit(cents: int) -> str:
    """Credit."""
    return "Credited"


class Listed:
    """A source that must be asked for its tools."""

    name = "bank"

    def __init__(self, down=False):
        self.down, self.tools = down, [replace(*operations_of(credit), source="bank", origin=None)]

    async def operations(self, reveal):
        if self.down:
            raise SourceError("The bank is down.")
        return self.tools

    async def aclose(self):
        pass


@pytest.fixture
def location():
    return "store.db"


@pytest.mark.parametrize("label", ["shop.credit", "local.credti", "local.Credit", "local.credits", "locl.credt"])
@pytest.mark.parametrize("restriction", [SMALL, {"severity": "destructive"}, {"tier_grants": ["operator"]}])
def test_a_rule_that_misses_its_tool_is_an_error(open_runtime, label, restriction):
    source, operation = label.split(".")
    runtime = open_runtime(rules=[Rule(source=source, operation=operation, **restriction)])
    agent = scripted(runtime, [credit], call("credit", cents=900), "Done")
    for use in (lambda: agent.run("Go"), lambda: runtime.call("credit", {"cents": 900}, role="editor")):
        with pytest.raises(ConfigError, match=rf"{label} in code does not apply to local\.credit"):
            use()
    assert runtime.calls() == []


@pytest.mark.parametrize(
    ("rules", "warnings"),
    [
        ([Rule(source="local", operation="wire", **SMALL)], 1),
        ([Rule(source="shop", operation="cred*", **SMALL)], 1),
        ([Rule(source="shop", operation="credit", **SMALL), Rule(source="local", operation="credit", **SMALL)], 1),
        ([Rule(source="shop", operation="credit", requires_approval=False)], 0),
        ([Rule(source="local", operation="cred*", **SMALL)], 0),
    ],
)
def test_any_other_unmatched_restriction_gets_one_warning(open_runtime, caplog, rules, warnings):
    runtime = open_runtime(rules=rules)
    for cents in (1, 2):
        assert statuses(scripted(runtime, [credit], call("credit", cents=cents), "Done").run("Go")) == ["ok"]
    assert caplog.text.count("matches no tool") == warnings


def test_a_rule_for_another_agents_tool_is_no_error(open_runtime):
    runtime = open_runtime(tools=[credit], rules=[Rule(source="local", operation="credits", **SMALL)])
    Agent(name="other", tools=[replace(*operations_of(credit), name="credits")], runtime=runtime)
    assert runtime.call("credit", {"cents": 900}, role="editor").status == "ok"


def test_a_source_is_judged_once_it_has_listed_its_tools(open_runtime):
    bank = Listed(down=True)
    runtime = open_runtime(tools=[bank, credit], rules=[Rule(source="bank", operation="credt", **SMALL)])
    assert runtime.call("local.credit", {"cents": 900}, role="editor").status == "ok"
    assert runtime.call("bank.credit", {"cents": 900}, role="editor").status == "failed"
    bank.down = False
    with pytest.raises(ConfigError, match=r"does not apply to bank\.credit"):
        runtime.call("bank.credit", {"cents": 900}, role="editor")


def test_a_tool_that_its_rule_misses_can_still_be_inspected(open_runtime):
    runtime = open_runtime(tools=[credit], rules=[Rule(source="local", operation="credt", **SMALL)])
    assert runtime.admin.tools().find("credit").authorize(["operator"]).rule == "unmatched rule"


def test_a_stored_rule_that_misses_its_tool_holds_it_until_it_is_mended(open_runtime):
    runtime = open_runtime(tools=[credit])
    runtime.admin.set_rule(Rule(source="local", operation="credt", **SMALL))
    held = runtime.call("credit", {"cents": 1}, role="editor")
    assert (held.status, "local.credt in the store" in held.content) == ("denied", True)
    runtime.admin.set_rule(Rule(source="local", operation="credit", **SMALL))
    assert runtime.call("credit", {"cents": 1}, role="editor").status == "ok"


@pytest.fixture
def source():
    Path("till.py").write_text(MODULE)
    return PythonSource("shop", module="till.py")


@pytest.mark.parametrize("imported_again", [False, True])
def test_a_sources_function_keeps_its_rules_as_an_object(open_runtime, source, imported_again):
    function = runpy.run_path("till.py")["credit"] if imported_again else source.loaded[0].origin
    runtime = open_runtime(tools=[source], rules=[Rule(source="shop", operation="*", **SMALL)])
    run = scripted(runtime, [function], call("credit", cents=900), call("credit", cents=9), "Done").run("Go")
    assert [(each.tool, each.status) for each in run.calls] == [("shop.credit", "denied"), ("shop.credit", "ok")]


def test_another_instance_has_the_sources_rules_and_its_own_data(open_runtime, source):
    class Mine(runpy.run_path("till.py")["Till"]):
        def __init__(self):
            super().__init__("mine")

    runtime = open_runtime(tools=[source], rules=[Rule(source="shop", operation="*", **SMALL)])
    run = scripted(runtime, [Mine()], call("charge", cents=900), call("charge", cents=9), "Done").run("Go")
    assert (statuses(run), run.calls[1].content) == (["denied", "ok"], "mine")


def test_a_runtime_given_a_function_and_its_source_has_one_tool(source):
    with Runtime("store.db", tools=[source.loaded[0].origin, source]) as runtime:
        assert list(runtime.catalog.operations) == ["shop.credit", "shop.charge"]


def test_another_function_of_the_same_name_is_another_tool(open_runtime, source):
    runtime = open_runtime(tools=[source], rules=[Rule(source="shop", operation="credit", **SMALL)])
    (made,) = scripted(runtime, [credit], call("credit", cents=900), "Done").run("Go").calls
    assert (made.tool, made.status) == ("local.credit", "ok")


@pytest.mark.parametrize("operation", ["credit", "*"])
def test_a_local_rule_for_a_sources_function_is_an_error(open_runtime, source, operation):
    runtime = open_runtime(tools=[source], rules=[Rule(source="local", operation=operation, **SMALL)])
    with pytest.raises(ConfigError, match='source = "shop"'):
        scripted(runtime, [source.loaded[0].origin], "Done").run("Go")


def test_a_function_of_two_sources_must_be_named(open_runtime, source):
    runtime = open_runtime(tools=[source, PythonSource("store", module="till.py")])
    with pytest.raises(ConfigError, match=r"both shop\.credit and store\.credit"):
        scripted(runtime, [runpy.run_path("till.py")["credit"]], "Done")
