"""What a model sends, from the wire to the worklog and back."""

import asyncio
import sys
from asyncio.subprocess import PIPE

import pytest
from pydantic import BaseModel

from sayso import Agent, Image, Result, Runtime, tool
from sayso.models import failures
from tests.models.formats import Turn
from tests.models.provider import Status, Stream, only


@pytest.fixture
def paid():
    return []


@pytest.fixture
async def agent(provider, paid):
    @tool(severity="mutating-recoverable")
    async def refund(order: str = "all", cents: int = 0) -> str:
        """Refund an order."""
        paid.append(order)
        return f"Refunded {order}"

    async with Runtime("shop.db") as runtime:
        yield Agent(f"{provider.prefix}:m", base_url=provider.address, tools=[refund], role="editor", runtime=runtime)


async def streamed(agent):
    return [update async for update in agent.astream("Go")][-1].run


async def test_a_stream_that_ends_inside_a_call_runs_nothing(provider, agent, paid):
    events = provider.format.events(Turn(calls=[("c1", "refund", '{"order": "A1", "cents": 5}')]))
    provider.will(*[Stream(events[: len(events) // 2])] * failures.ATTEMPTS)
    run = await streamed(agent)
    assert (run.status, paid, list(run.calls)) == ("failed", [], []) and "broke off" in run.error


async def test_a_call_at_the_token_limit_is_not_run(provider, agent, paid):
    provider.will(Turn(calls=[("c1", "refund", '{"order": "A1",')], cut=True), Turn("Sorry."))
    run = await streamed(agent)
    assert (run.output, paid, [call.status for call in run.calls]) == ("Sorry.", [], ["invalid"])


@only("openai-chat", "openai", "anthropic")
async def test_arguments_that_are_not_json_are_invalid_and_empty_ones_are_an_object(provider, agent, paid):
    provider.will(Turn(calls=[("c1", "refund", "{order: spam}")]), Turn(calls=[("c2", "refund", "")]), Turn("Done."))
    run = await streamed(agent)
    assert ([call.status for call in run.calls], paid, run.output) == (["invalid", "ok"], ["all"], "Done.")


@only("openai-chat")
async def test_streamed_calls_that_share_an_index_both_run(provider, agent, paid):
    events = provider.format.events(
        Turn(calls=[(order, "refund", f'{{"order": "{order}"}}') for order in ("A1", "B2")])
    )
    for event in events[:-2]:
        for call in event["choices"][0]["delta"].get("tool_calls", ()):
            call["index"] = 0
    provider.will(Stream(events), Turn("Done."))
    assert ((await streamed(agent)).output, paid) == ("Done.", ["A1", "B2"])


@pytest.mark.parametrize("call_id", ["", "same"])
async def test_blank_and_repeated_ids_get_two_results_under_unique_ids(provider, agent, call_id):
    provider.will(Turn(calls=[(call_id, "refund", f'{{"order": "{order}"}}') for order in ("A1", "B2")]), Turn("Done."))
    await streamed(agent)
    results = {entry[1]: entry[2] for entry in provider.seen[1].history if entry[0] == "result"}
    assert list(results.values()) == ["Refunded A1", "Refunded B2"]


async def test_a_name_that_is_no_tool_gets_one_result(provider, agent):
    provider.will(Turn(calls=[("c1", "multi_tool_use.parallel", "{}")]), Turn("Sorry."))
    assert (await agent.arun("Go")).output == "Sorry."
    assert [entry[0] for entry in provider.seen[1].history] == ["user", "call", "result"]


async def test_an_image_result_and_a_typed_answer(provider, agent):
    class Sight(BaseModel):
        animal: str

    @tool(severity="read-only")
    def look() -> Result:
        """Take a picture."""
        return Result("Taken.", images=[Image("aGk=")])

    provider.will(Turn(calls=[("c1", "look", "{}")]), *[Turn('{"animal": "cat"}')] * 2)
    run = await agent.variant(add=[look], output=Sight).arun("Go")
    assert run.output == Sight(animal="cat")
    assert [entry[1][-5:] for entry in provider.seen[-1].history if entry[0] == "image"] == [",aGk="]
    assert list(provider.seen[-1].output["properties"]) == ["animal"]


SHOP = '''
import sys
from sayso import Agent, Runtime, tool

@tool(severity="destructive")
def refund(order: str) -> str:
    """Refund an order."""
    return f"Refunded {order}"

with Runtime("shop.db") as runtime:
    agent = Agent(sys.argv[1], base_url=sys.argv[2], tools=[refund], role="operator", runtime=runtime)
    if sys.argv[3:]:
        runtime.approve(sys.argv[4], by="dana")
        print(agent.resume(sys.argv[3]).output)
    else:
        run = list(agent.stream("Refund A1"))[-1].run
        print(run.id, run.pending[0].id)
'''


@only("openai-chat", "openai", "anthropic", "gemini")
async def test_signed_reasoning_beside_a_gated_call_goes_back_after_a_restart(provider):
    async def process(*arguments):
        command = (sys.executable, "-c", SHOP, f"{provider.prefix}:m", provider.address, *arguments)
        child = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)
        output, errors = await child.communicate()
        assert not errors
        return output.decode().split()

    turn = Turn("Checking.", [("c1", "refund", '{"order":"A1"}')], signature="c2lnbmVk")
    provider.will(turn, Turn("Done."))
    assert await process(*await process()) == ["Done."]
    call, result = ("call", "c1", "refund", {"order": "A1"}), ("result", "c1", "Refunded A1")
    assert provider.seen[1].history[1:] == [("signed", "c2lnbmVk"), ("text", "Checking."), call, result]
    assert provider.bodies[1]["tools"] == provider.bodies[0]["tools"]
    if provider.prefix == "anthropic":
        assert provider.bodies[1]["messages"][1]["content"] == provider.format.whole(turn)["content"]


async def test_an_empty_reply_and_a_call_in_the_text_are_asked_for_again(provider, agent, paid):
    written = Turn('<tool_call>{"name": "refund", "arguments": {}}</tool_call>')
    provider.will(Turn(), written, Turn(calls=[("c1", "refund", '{"order": "A1"}')]), Turn(), Turn("Done."))
    assert ((await streamed(agent)).output, paid) == ("Done.", ["A1"])


@only("openai-chat")
async def test_no_call_of_a_reply_with_a_stray_piece_runs(provider, agent, paid):
    turn = Turn(calls=[("c1", "refund", '{"order": "A1"}'), ("c2", "refund", '{"order": "B2"}')])
    *events, end, usage, done = provider.format.events(turn)
    stray = provider.format.chunk({"tool_calls": [{"index": 5, "function": {"arguments": '{"cents": 5}'}}]})
    provider.will(Stream([*events, stray, end, usage, done]), turn, Turn("Done."))
    assert ((await streamed(agent)).output, paid) == ("Done.", ["A1", "B2"])
    assert "could not be put together" in provider.seen[1].history[-1][1]


async def test_overload_after_a_write_is_resumed_without_repeating_it(provider, agent, paid):
    provider.will(Turn(calls=[("c1", "refund", '{"order": "A1"}')]), *[Status(529)] * failures.ATTEMPTS, Turn("Done."))
    run = await agent.arun("Go")
    assert run.resumable and "529" in run.error
    assert ((await agent.aresume(run.id)).output, paid) == ("Done.", ["A1"])
