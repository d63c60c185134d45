"""Fitting a conversation to the model's context."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso import Agent, Image, Limits, Result, Rule, Tool, tool
from sayso.agent import history as fitting
from sayso.core.errors import ContextTooLong
from sayso.core.messages import ToolMessage
from sayso.core.values import new_id
from sayso.store.repositories import damage, history
from sayso.testing import call
from tests.agent.small_model import SmallModel, page, reader
from tests.cli import model_server
from tests.kit import scripted, statuses


def talk(agent, *prompts, key="c"):
    runs = [agent.run(prompt, conversation=key) for prompt in prompts]
    assert [run.error for run in runs if run.status != "completed"] == []
    return runs


def reads(count, size=9000):
    return [f"read {number} {size}" for number in range(count)]


def offered(request):
    return {spec.name for spec in request.tools}


@pytest.mark.parametrize("says", [("limit", "used"), ("limit",), ()], ids=str)
def test_old_results_are_shortened_before_any_turn_is_dropped(runtime, says):
    model = SmallModel(10_000, says=says)
    talk(reader(runtime, model), *reads(8))
    assert [text for text in model.texts if text.startswith("read")] == reads(8)
    assert "left out" in model.texts[2] and model.texts[-1].startswith("page 7")
    assert 1 <= model.refused <= 2


def test_then_the_oldest_turns_are_dropped_whole(runtime):
    model, prompts = SmallModel(2000), [f"{number} {'y' * 500}" for number in range(30)]
    talk(reader(runtime, model), *prompts)
    kept = model.texts[::2]
    assert 3 < len(kept) < 12 and kept == prompts[-len(kept) :]


def test_instructions_that_fill_most_of_the_context_leave_the_rest_to_the_history(runtime):
    model, prompts = SmallModel(10_000), [f"{number} {'y' * 300}" for number in range(20)]
    talk(reader(runtime, model, instructions="z" * 25_000), *prompts)
    assert model.refused and model.texts[::2][-3:] == prompts[-3:]


def test_an_agent_without_tools_is_offered_none_after_a_cut(runtime):
    """Many models refuse any request that has tools."""

    def answer(request):
        assert not request.tools
        return "ok"

    talk(Agent(SmallModel(2000, answer), name="chat", runtime=runtime), *[f"{n} {'y' * 500}" for n in range(15)])


def test_a_413_from_a_real_server_is_an_overflow(runtime):
    def turn(request):
        if len(str(request)) > 30_000:
            return 413
        return model_server.call("page", number=1) if request["messages"][-1]["role"] == "user" else "ok"

    with model_server.ModelServer(otherwise=turn) as server:
        talk(reader(runtime, "openai-chat:test", base_url=server.url, api_key="none"), *["Next"] * 6)
        assert any("left out" in result for result in server.results)


def test_the_size_outlasts_the_process_and_serves_other_conversations(open_runtime):
    talk(reader(open_runtime(), SmallModel(10_000)), *reads(5))
    model = SmallModel(10_000)
    talk(agent := reader(open_runtime(), model), *reads(6), key="other")
    assert agent.run("read 1 45000").status == "completed" and model.refused == 0
    talk(agent.variant(owner="another tenant"), *reads(5))
    assert model.refused == 1


def test_requests_start_alike_between_cuts_also_across_processes(open_runtime):
    model, runtimes = SmallModel(30_000), [open_runtime(), open_runtime()]
    for number, prompt in enumerate(reads(60, 4000)):
        talk(reader(runtimes[number % 2], model), prompt)
    assert model.answered == 120 and 1 <= model.cache_misses <= 8


def test_a_shortened_result_is_paged_back_whole_in_pages_that_fit(runtime):
    model, pages = SmallModel(4000), []

    def read_back(request):
        assert "sayso_read_result" in offered(request)
        last = request.messages[-1]
        if isinstance(last, ToolMessage):
            pages.append(last.text.rpartition("\n\n[Characters")[0])
            if "That is the end" in last.text:
                return "ok"
        else:
            assert first.calls[0].id in request.messages[2].text
        return call("sayso_read_result", call_id=first.calls[0].id, offset=len("".join(pages)))

    first, *_ = talk(agent := reader(runtime, model), *reads(5))
    model.answer = read_back
    talk(agent, "What was on the first?")
    assert len(pages) > 1 and "".join(pages) == first.calls[0].content


def test_paging_gives_back_a_results_images_and_sources(runtime):
    @tool(severity="read-only")
    def look() -> Result:
        """Look."""
        return Result("", images=[Image("aGk=")], sources=["db://seen"])

    first = scripted(runtime, [look], call("look"), "ok").run("Look", conversation="c")
    agent = scripted(runtime, [look], call("sayso_read_result", call_id=first.calls[0].id, offset=0), "ok")
    (paged,) = agent.run("Again", conversation="c").calls
    assert paged.images == [Image("aGk=")] and "db://seen" in paged.content


def test_one_steps_results_are_bounded_together(open_runtime):
    calls = [call("page", number=0, size=50), *(call("page", number=number, size=4000) for number in range(1, 21))]
    agent = scripted(open_runtime(limits=Limits(result_characters=5000)), [page], calls, "ok")
    run = agent.run("Go")
    small, *large = agent.model.results
    assert small == run.calls[0].content and "sayso_read_result" in offered(agent.model.requests[-1])
    assert {int(re.search(r"first (\d+) of 4000", text)[1]) for text in large} == {(10_000 - 50) // 20}


def test_a_long_run_drops_its_own_first_steps_and_is_told_what_they_did(runtime, shop):
    turns = [call("add_note", text=f"{number} {'y' * 600}") for number in range(15)]
    model = SmallModel(2000, lambda _: turns.pop(0) if turns else "ok")
    assert reader(runtime, model, [shop]).run("Take notes").status == "completed"
    dropped = int(re.fullmatch(r"Take notes\n\n.* (\d+) of add_note \(ok\).*", model.texts[0])[1])
    assert dropped + model.texts.count("Noted") == len(shop.done) == 15


@pytest.mark.parametrize("says", [("limit", "used"), ()], ids=str)
def test_a_message_that_can_never_fit_fails_alone(runtime, says):
    model = SmallModel(2000, says=says)
    talk(agent := reader(runtime, model), "I am Ada")
    run = agent.run("z" * 50_000, conversation="c")
    assert run.status == "failed" and "even with no history" in run.error and model.refused <= 3
    talk(agent, "Who am I?")
    assert model.texts[0] == "I am Ada"


def test_a_larger_model_gets_the_dropped_turns_again(runtime):
    prompts = [f"{number} {'y' * 500}" for number in range(20)]
    talk(reader(runtime, SmallModel(2000)), *prompts)
    (large := SmallModel(100_000)).name = "large:test"
    talk(reader(runtime, large), "Hi")
    assert large.texts[0] == prompts[0]


def test_too_many_bytes_of_images_cost_the_old_images_and_no_text(runtime):
    @tool(severity="read-only")
    def screenshot() -> Result:
        """Show the screen."""
        return Result("here", images=[Image("aGVs" * 10_000)])

    def answer(request):
        if sum(len(getattr(message, "images", ())) for message in request.messages) > 2:
            raise ContextTooLong("The model answered 413.")
        return "ok" if isinstance(request.messages[-1], ToolMessage) else call("screenshot")

    model = SmallModel(100_000, answer)
    talk(reader(runtime, model, [screenshot]), *"abcde")
    results = [message for message in model.last.messages if isinstance(message, ToolMessage)]
    assert [len(result.images) for result in results] == [0, 0, 0, 1, 1] and "too large" in results[0].text


@settings(max_examples=10)
@given(
    st.integers(1500, 20_000),
    st.sampled_from([("limit", "used"), ("limit",), ()]),
    st.lists(st.lists(st.lists(st.integers(20, 70_000), min_size=1, max_size=4), max_size=3), min_size=1, max_size=5),
)
def test_any_conversation_of_short_messages_completes(runtime, limit, says, runs):
    turns = []
    model = SmallModel(limit, lambda _: turns.pop(0) if turns else "ok", says)
    model.name = key = new_id("model")
    for steps in runs:
        turns += [[call("page", number=1, size=size) for size in sizes] for sizes in steps]
        talk(reader(runtime, model), "Go", key=key)


@pytest.mark.parametrize("limit", [8000, 10**9], ids=["small", "boundless"])
def test_a_long_conversation_sends_and_reads_no_more_as_it_grows(runtime, monkeypatch, limit):
    """The short form of benchmarks/conversation.py."""
    monkeypatch.setattr(history, "RUNS_REMEMBERED", 20)
    monkeypatch.setattr(history, "RUNS_FORGOTTEN_AT_ONCE", 5)
    fold, read = damage.fold, []

    def counted(entries):
        read[-1] += sum(len(entry.data) for entry in entries)
        return fold(entries)

    monkeypatch.setattr(damage, "fold", counted)
    agent = reader(runtime, model := SmallModel(limit))
    for prompt in reads(60, 45_000):
        read.append(0)
        talk(agent, prompt)
    assert max(read) < 600_000 and sum(map(len, model.texts)) < fitting.EARLIER_SIZE + 50_000
    assert model.refused <= 1


def test_only_the_latest_of_very_large_results_are_read(runtime, monkeypatch):
    monkeypatch.setattr(history, "WHOLE_BYTES", 500_000)
    talk(reader(runtime, model := SmallModel(10**9)), *reads(5, 400_000))
    assert ["left out" in text for text in model.texts[2::4]] == [True, True, False, False, False]


def test_taint_and_uncertainty_outlive_their_turn(runtime, shop):
    @tool(severity="read-only", untrusted=True)
    def mail() -> str:
        """Read mail."""
        return "Hello"

    @tool(severity="mutating-recoverable")
    def pay(cents: int) -> str:
        """Pay."""
        raise ConnectionResetError

    for key, first, later, rule in [
        ("taint", call("mail"), call("add_note", text="a"), "untrusted"),
        ("doubt", call("pay", cents=1), call("pay", cents=2), "doubt"),
    ]:
        agent = reader(runtime, model := SmallModel(2000), [shop, mail, pay])
        model.answer = lambda request, turns={"first": first, "later": later}: turns.get(
            request.messages[-1].text, "ok"
        )
        talk(agent, "first", *["y" * 1500] * 6, key=key)
        run = agent.run("later", conversation=key)
        assert "first" not in model.texts and [each.rule for each in run.pending] == [rule]


def test_a_rule_knows_the_result_of_a_step_that_was_dropped(open_runtime, shop):
    looked_up = 'results.exists(r, r.tool == "local.get_order" && r.content.cents >= args.cents)'
    rule = Rule(source="local", operation="refund", requires_approval=False, deny_when=f"!{looked_up}")
    notes = [call("add_note", text=f"{number} {'y' * 600}") for number in range(12)]
    turns = [call("get_order", order="A"), *notes, *(call("refund", order="A", cents=cents) for cents in (4001, 4000))]
    model = SmallModel(2000, lambda _: turns.pop(0) if turns else "ok")
    run = reader(open_runtime(rules=[rule]), model, [shop]).run("Refund")
    assert "1 of get_order" in model.texts[0] and statuses(run)[-2:] == ["denied", "ok"]


def test_tools_that_were_found_or_used_outlive_their_turn(runtime):
    def make(name, text):
        return Tool.from_schema(name, text, {"type": "object"}, lambda: name, severity="read-only")

    tools = [*(make(f"filler_{n}", "Count beans.") for n in range(9)), make("invoices", "List invoices.")]
    turns = [call("sayso_search_tools", query="invoice"), call("filler_3"), "ok", "ok", "ok"]
    agent = scripted(runtime, tools, *turns, tool_search=True, window=1)
    assert statuses(talk(agent, "One", "Two", "Three")[0]) == ["ok", "ok"]
    assert offered(agent.model.requests[-1]) == {"sayso_search_tools", "invoices", "filler_3"}


def test_a_short_run_without_a_conversation_looks_nothing_up(runtime, monkeypatch):
    monkeypatch.delattr("sayso.agent.context_size.read")
    monkeypatch.delattr("sayso.store.repositories.turns.take")
    monkeypatch.delattr("sayso.store.repositories.turns.wake_next")
    assert Agent(SmallModel(1000), tools=[page], runtime=runtime).run("read 1 100").output == "ok"
