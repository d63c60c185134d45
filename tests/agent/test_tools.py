"""Which tools a model gets: tool choice, changes, predicates, switches and search."""

import pytest

from sayso import Agent, ConfigError, NotFound, Tool, tool
from sayso.testing import ScriptedModel, call
from tests.kit import Shop, scripted, statuses

LOOK, NOTE = call("get_order", order="A"), call("add_note", text="a")


class Wipe(Tool, severity="mutating-recoverable"):
    """Wipe."""

    def run(self) -> str:
        return "Wiped"


def offered(agent, index=-1):
    return {spec.name for spec in agent.model.requests[index].tools}


def choices(agent):
    return [getattr(request.tool_choice, "name", request.tool_choice) for request in agent.model.requests]


def test_a_forced_choice_holds_for_the_first_request_only(runtime, shop):
    agent = scripted(runtime, [shop], *[LOOK, "Done"] * 3, tool_choice="required")
    agent.run("Go")
    agent.run("Go", tool_choice={"tool": "get_order"})
    agent.tool_choice, agent.parallel_tool_calls = "auto", False
    agent.run("Go")
    assert choices(agent) == ["required", "auto", "get_order", "auto", "auto", "auto"]
    assert agent.model.requests[-1].parallel_tool_calls is False


@pytest.mark.parametrize(("name", "told"), [("get_ordr", "get_order"), ("refund", "may not call")])
def test_naming_a_missing_or_denied_tool_is_an_error_before_any_request(runtime, shop, name, told):
    agent = scripted(runtime, [shop], role="reader")
    with pytest.raises(ConfigError, match=told):
        agent.run("Go", tool_choice={"tool": name})
    assert agent.model.requests == runtime.runs() == []


def test_a_forced_call_still_needs_its_approval(runtime, shop):
    run = scripted(runtime, [shop], call("refund", order="A", cents=1)).run("Go", tool_choice={"tool": "local.refund"})
    assert statuses(run) == ["pending"]


@pytest.mark.parametrize(("second", "status"), [(LOOK, "completed"), ("Still no", "failed")])
def test_an_ignored_choice_is_asked_for_once_more(runtime, shop, second, status):
    agent = scripted(runtime, [shop], NOTE, second, "Done")
    run = agent.run("Go", tool_choice={"tool": "get_order"})
    assert (run.status, offered(agent, 1), choices(agent)[1]) == (status, {"get_order"}, "required")
    assert ("add_note", "a") not in shop.done


def test_with_none_a_call_that_comes_anyway_does_not_run(runtime, shop):
    agent = scripted(runtime, [shop], LOOK, LOOK, "Done")
    assert (statuses(agent.run("Go", tool_choice="none")), shop.done) == (["denied", "denied"], [])


@pytest.mark.parametrize("way", ["name", "class", "instance"])
def test_a_tool_is_added_and_removed_between_steps(runtime, shop, way):
    agent, wipe = scripted(runtime, [shop.get_order], LOOK, call("wipe"), call("wipe"), "Done"), Wipe()
    for update in agent.stream("Go"):
        if update.type == "result" and update.call.tool == "local.get_order":
            agent.add_tool(wipe)
        elif update.type == "result" and update.call.status == "ok":
            agent.remove_tool({"name": "wipe", "class": Wipe, "instance": wipe}[way])
    assert [offered(agent, step) - {"get_order"} for step in range(3)] == [set(), {"wipe"}, set()]
    assert statuses(update.run) == ["ok", "ok", "denied"]
    with pytest.raises(NotFound):
        agent.remove_tool("wipe")


def test_a_clash_leaves_the_agent_as_it_was(runtime, shop):
    agent = scripted(runtime, [shop], "Done")
    agent.add_tool(shop)
    with pytest.raises(ConfigError, match="Two different tools"):
        agent.add_tool(Shop())
    agent.run("Go")
    assert len(agent.model.requests[0].tools) == 3


def test_a_variant_does_not_touch_the_shared_agent(open_runtime, shop):
    agent = scripted(open_runtime(tools=[shop]), ["local.*"], "1", "2")
    agent.variant(add=[Wipe], remove=["refund"], instructions="For an admin").run("Go")
    agent.run("Go")
    assert (offered(agent, 0), offered(agent, 1)) == (
        {"get_order", "add_note", "wipe"},
        {"get_order", "add_note", "refund"},
    )
    assert agent.instructions == ""


def test_a_subclass_declares_options_and_tools(runtime):
    class FrontDesk(Agent):
        model = ScriptedModel(call("unlock"), call("wipe"), "Done")
        role = "editor"

        @tool(severity="read-only")
        def unlock(self) -> str:
            """Unlock more tools."""
            self.add_tool(Wipe)
            return "Unlocked"

    run = FrontDesk(runtime=runtime).run("Go")
    assert (run.agent, statuses(run)) == ("front_desk", ["ok", "ok"])


def test_enabled_is_asked_before_each_request_and_again_at_execution(runtime):
    open_for = {"u1"}

    @tool(severity="read-only", enabled=lambda ctx: ctx.user in open_for)
    def vault() -> str:
        """Open."""
        return "Opened"

    agent = scripted(runtime, [vault], "No", lambda _: open_for.clear() or call("vault"), "No")
    agent.run("Go", user="u2")
    assert statuses(agent.run("Go", user="u1")) == ["denied"]
    assert [offered(agent, step) for step in range(3)] == [set(), {"vault"}, set()]


def test_a_switch_overrides_the_declaration(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    agent = scripted(runtime, ["local.get_order"], [LOOK, NOTE], "Done", name="desk")
    runtime.admin.switch("desk", "local.get_order", False)
    runtime.admin.switch("desk", "local.add_note", True)
    assert (statuses(agent.run("Go")), offered(agent)) == (["denied", "ok"], {"add_note"})


def test_search_offers_a_few_tools_and_finds_only_what_may_be_called(runtime):
    def make(name, text, severity="read-only"):
        return Tool.from_schema(name, text, {"type": "object"}, lambda: name, severity=severity)

    tools = [make(f"filler_{n}", "Count beans.") for n in range(20)]
    tools += [make("weather", "Forecast for a city."), make("invoices", "List invoices.")]
    tools += [make("burn_invoices", "Burn invoices.", "destructive")]
    turns = [call("sayso_search_tools", query='an "invoice" OR*'), call("invoices"), "Done"]
    agent = scripted(runtime, tools, *turns, tool_search=True, role="reader")
    assert statuses(agent.run("What is the forecast?")) == ["ok", "ok"]
    assert offered(agent, 0) == {"sayso_search_tools", "weather"}
    assert offered(agent, 1) == {"sayso_search_tools", "weather", "invoices"}
    assert "burn" not in agent.model.results[0]
