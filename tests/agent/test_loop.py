"""The loop: order, limits, streaming and answers."""

import asyncio
import gc
import subprocess
import sys
import weakref

import pytest
from pydantic import BaseModel

import sayso
from sayso import Agent, Budget, ConfigError, Context, Limits, Result, RunError, tool
from sayso.core.errors import ModelError
from sayso.core.messages import Reply, ToolCall
from sayso.testing import ScriptedModel, call
from tests.kit import scripted, statuses, whole_log

LOOK = call("get_order", order="A")


def test_a_run_calls_a_tool_and_answers(runtime, shop):
    agent = scripted(runtime, [shop], LOOK, "It is 40.00", instructions="Be brief", role="editor")
    run = agent.run("How much?", user="u1")
    assert (run.status, run.output, run.usage.total_tokens) == ("completed", "It is 40.00", 30)
    assert runtime.get_run(run.id) == run
    first = agent.model.requests[0]
    assert (first.instructions, first.parallel_tool_calls) == ("Be brief", None)
    assert sorted(spec.name for spec in first.tools) == ["add_note", "get_order"]
    assert agent.model.results == ['{"order":"A","cents":4000}']


def test_a_hidden_tool_is_denied_when_it_is_called_anyway(runtime, shop):
    run = scripted(runtime, [shop], call("add_note", text="a"), "Sorry", tier_ceiling="reader").run("Note")
    assert (statuses(run), shop.done) == (["denied"], []) and run.calls[0].rule


def test_reads_run_together_and_writes_alone(runtime):
    running, seen, full = set(), {}, {"read": asyncio.Event(), "post": asyncio.Event()}

    async def act(n: int) -> int:
        """Notes who runs beside it. A read waits until eight run, and a post until both do."""
        running.add(n)
        seen[n] = set(running)
        if len(running) == 8:
            full["read"].set()
        if running == {102, 103}:
            full["post"].set()
        if n not in (100, 101):
            await full["read" if n < 100 else "post"].wait()
        running.discard(n)
        return n

    def declared(name, **options):
        async def function(n: int) -> int:
            return await act(n)

        return tool(name=name, description="Act.", **options)(function)

    write = {"severity": "mutating-recoverable"}
    tools = [
        declared("read", severity="read-only"),
        declared("write", **write),
        declared("post", concurrent=True, **write),
    ]
    order = [*(("read", n) for n in range(10)), ("write", 100), ("write", 101), ("post", 102), ("post", 103)]
    agent = scripted(runtime, tools, [call(name, n=n) for name, n in order], "Done")
    run = agent.run("Go")
    assert max(map(len, seen.values())) == 8
    log = [(entry.type, entry.call) for entry in runtime.store.events(run.id) if entry.type in ("started", "ended")]
    first, second = (each.id for each in run.calls[10:12])
    assert log[20:24] == [("started", first), ("ended", first), ("started", second), ("ended", second)]
    assert agent.model.results == [str(n) for _, n in order]


def test_the_history_is_always_one_that_a_provider_takes(runtime, shop):
    @tool(severity="read-only")
    def ping() -> str:
        """Ping."""
        return "pong"

    turn = [ToolCall("a", "ping", ""), ToolCall("a", "ping", "{x: y}"), ToolCall("", "no such\0tool", "[]")]
    agent = scripted(runtime, [ping], turn, ToolCall("a", "ping", "{}"), "Done")
    assert statuses(agent.run("Go")) == ["ok", "invalid", "invalid", "ok"]
    messages = agent.model.requests[-1].messages
    asked = [each for message in messages if isinstance(message, Reply) for each in message.calls]
    assert [each.id for each in asked] == [message.call_id for message in messages if hasattr(message, "call_id")]
    assert asked[0].id == "a" and len({each.id for each in asked}) == 4
    assert {(each.name, each.arguments) for each in asked} == {("ping", "{}"), ("no_suchtool", "{}")}
    assert "{x: y}" in whole_log(runtime)


def test_a_reply_that_was_cut_off_runs_nothing(runtime, shop):
    run = scripted(runtime, [shop], Reply(calls=(LOOK,), cut_off="length"), Reply("It is", cut_off="length")).run("Go")
    assert (run.status, statuses(run), shop.done) == ("failed", ["invalid"], [])


@pytest.mark.parametrize(
    ("options", "turn", "told", "ran"),
    [
        ({"max_steps": 3}, LOOK, "3 steps", 3),
        ({"max_steps": 3}, call("nothing"), "3 steps", 0),
        ({"budget": Budget(tokens=20)}, LOOK, "30 tokens", 2),
        ({"budget": Budget(calls=2), "max_steps": 4}, LOOK, "4 steps", 2),
        ({}, [LOOK] * 129, "129 calls", 0),
        ({}, ModelError("HTTP 400: the provider's words"), "the provider's words", 0),
        ({}, RuntimeError("a fault in a model of the user's"), "a fault in a model", 0),
    ],
)
def test_a_run_that_cannot_finish_fails_with_the_reason(runtime, shop, options, turn, told, ran):
    run = scripted(runtime, [shop], *[turn] * 9, **options).run("Go")
    assert (run.status, len(shop.done)) == ("failed", ran)
    with pytest.raises(RunError, match=told):
        _ = run.output


def test_the_time_budget_ends_a_wait_for_the_model(runtime):
    class Stalled:
        name = "stalled:model"

        async def reply(self, request, on_text=None):
            await asyncio.sleep(60)

    assert "time budget" in Agent(Stalled(), budget=Budget(seconds=0.2), runtime=runtime).run("Go").error


def test_a_stream_has_typed_updates(runtime, shop):
    agent = scripted(runtime, [shop], Reply("Let me see", (LOOK,)), call("refund", order="A", cents=1), "All done")
    updates = list(agent.stream("Go"))
    assert [update.type for update in updates] == ["text"] * 3 + ["call", "result", "call", "paused"]
    runtime.approve(updates[-1].run.pending[0].id, by="dana")
    assert [update.type for update in agent.stream_resume(updates[-1].run.id)] == ["result", "text", "text", "end"]


def test_to_stop_reading_cancels_the_run(runtime, shop):
    for update in (agent := scripted(runtime, [shop], LOOK, LOOK)).stream("Go"):
        if update.type == "result":
            break
    assert (runtime.runs()[0].status, len(agent.model.requests)) == ("cancelled", 1)


def test_the_context_comes_from_the_agent_and_the_run(runtime):
    @tool(severity="read-only")
    async def count(name: str, ctx: Context) -> list:
        """Count."""
        await asyncio.sleep(0)
        ctx.state[name] = ctx.state.get(name, 0) + 1
        ctx.subject["id"] += 1
        return [ctx.owner, ctx.user, ctx.agent, ctx.subject["id"], ctx.state]

    turns = [[call("count", name="a"), call("count", name="b")], call("count", name="a"), "Done"]
    run = scripted(runtime, [count], *turns, owner="acme").run("Go", user="u1", subject={"id": 7}, state={"a": 10})
    assert run.calls[2].content == ["acme", "u1", "agent", 8, {"a": 12, "b": 1}]


def test_a_long_result_is_previewed_and_paged(open_runtime):
    @tool(severity="read-only")
    def dump() -> Result:
        """Dump."""
        return Result("0123456789" * 25, sources=["db://all"])

    def page(offset):
        return lambda _: call("sayso_read_result", call_id=runtime.calls(tool="local.dump")[0].id, offset=offset)

    runtime = open_runtime(limits=Limits(result_characters=100))
    agent = scripted(runtime, [dump], call("dump"), page(100), page(200), page(300), "Done", page(0), "Done")
    run = agent.run("Go")
    preview, second, last, _ = agent.model.results
    assert [len(request.tools) for request in agent.model.requests[:2]] == [1, 2]
    assert preview.startswith("0123456789" * 10 + "\n\n[Preview") and preview.endswith("db://all")
    assert "offset 200" in second and last.startswith("0123456789" * 5 + "\n")
    assert len(run.calls[0].content) == 250 and run.calls[3].status == "failed"
    assert statuses(agent.run("Another's result", user="u2")) == ["failed"]


class Verdict(BaseModel):
    score: int


@pytest.mark.parametrize(
    ("turns", "output"),
    [(['```json\n{"score": 3}\n```'], 3), (["three", '{"score": "x"}', '{"score": 3}'], 3), (["no"] * 9, None)],
)
def test_an_output_type_is_validated_with_bounded_retries(runtime, turns, output):
    agent = scripted(runtime, [], *turns, output=Verdict)
    run = agent.run("Rate it")
    assert agent.model.requests[0].output["required"] == ["score"] and len(agent.model.requests) <= 3
    assert run.answer == agent.resume(run.id).answer == (output and Verdict(score=output))


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda: Agent("openai:x", instruction="a"), "instructions"),
        (lambda: Agent("openai:x", role="admin"), "operator"),
        (lambda: Agent("openai:x", max_steps=0), "above 0"),
        (lambda: Agent("openai:x", tool_choice="any"), "required"),
        (lambda: Agent("openai:x", tools=[print]), "@tool"),
        (lambda: Agent("openai:x", tools=["shop.*"]), "no source 'shop'"),
        (lambda: Agent("opneai:x"), "openai"),
        (lambda: Agent().run("Hi"), "no model"),
        (lambda: Agent("openai:x").run(" "), "not empty"),
        (lambda: Agent("openai:x").run("Hi", subject=object()), "JSON"),
        (lambda: Agent("openai:x").run("Hi", user=7), "text"),
        (lambda: Agent("anthropic:x").run("Hi"), "ANTHROPIC_API_KEY"),
    ],
)
def test_a_mistake_says_its_fix(make, told):
    with pytest.raises(ConfigError, match=told):
        make()


def test_a_queued_run_is_started_once(runtime, shop):
    agent = scripted(runtime, [shop], LOOK, "Done")
    queued = agent.start("Go", key="k")
    assert (queued.status, agent.model.requests, agent.start("Go", key="k").id) == ("running", [], queued.id)
    assert agent.resume(queued.id).output == "Done"


def test_the_public_names_stay_and_need_no_extra():
    contract = {
        "Agent",
        "Call",
        "Context",
        "Result",
        "Rule",
        "Run",
        "Runtime",
        "Settings",
        "Tool",
        "ToolError",
        "load",
        "tool",
    }
    assert contract <= set(sayso.__all__)
    extras = {"mcp", "a2a", "fastapi", "psycopg", "procrastinate", "xllamacpp", "opentelemetry", "cryptography"}
    code = f"import sys; from sayso import *; print({extras} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_an_error_in_taking_a_run_up_does_not_hold_it(runtime, shop):
    agent = scripted(runtime, [shop], call("refund", order="A", cents=1), "Done")
    run = agent.run("Go")
    runtime.approve(run.pending[0].id, by="dana")
    agent.role = "opertor"
    with pytest.raises(ConfigError):
        agent.resume(run.id)
    agent.role = "operator"
    assert agent.resume(run.id).output == "Done"


def test_a_variant_that_has_run_is_freed(runtime):
    class CallDispatcher(Agent):
        @tool(severity="read-only")
        def ping(self) -> None:
            """Ping."""

    variant = CallDispatcher(ScriptedModel(call("ping"), "Done"), runtime=runtime).variant()
    asyncio.run(variant.arun("Go"))
    alive = weakref.ref(variant)
    del variant
    runtime.close()  # the store's writer thread holds on to its last commit for a moment
    gc.collect()
    assert alive() is None


def test_sources_are_capped_for_the_model(runtime):
    many = tool(severity="read-only", name="many", description="Cite.")(lambda: Result("a", sources=["db://1"] * 999))
    (agent := scripted(runtime, [many], call("many"), "Done")).run("Go")
    assert agent.model.results[0].count("db://1") == 50 and agent.model.results[0].endswith("949 more")
