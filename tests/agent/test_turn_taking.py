"""Runs of one conversation take turns at the model."""

import asyncio
import subprocess
import sys

import pytest

from sayso import Agent, Budget, tool
from sayso.core.messages import Reply
from sayso.testing import call
from tests.kit import pass_time, scripted

REFUND = call("refund", order="A", cents=1)


class Held:
    """A model that answers only once it is let go."""

    name = "held:test"

    def __init__(self):
        self.asked, self.go = asyncio.Event(), asyncio.Event()

    async def reply(self, request, on_text=None):
        self.asked.set()
        await self.go.wait()
        return Reply("First answer")


async def waiting(runtime, count=1):
    """The runs that wait for their turn, once there are that many."""
    query = "SELECT id FROM runs WHERE queue = 'waiting' ORDER BY turn"
    async with asyncio.timeout(30):
        while len(rows := await runtime.store.db.aread(lambda sql: sql.execute(query).fetchall())) < count:
            await asyncio.sleep(0.01)
    return [run for (run,) in rows]


@pytest.fixture
async def first(open_runtime):
    """A run that is at the model."""
    model = Held()
    task = asyncio.create_task(Agent(model, name="agent", runtime=open_runtime()).arun("First", conversation="c"))
    await model.asked.wait()
    yield model
    model.go.set()
    await task


def texts(agent):
    return [message.text for message in agent.model.requests[-1].messages]


async def test_later_messages_wait_in_order_and_see_the_answers(first, open_runtime):
    agents, tasks = [scripted(open_runtime(), [], f"Answer {number}") for number in range(3)], []
    for number, agent in enumerate(agents):
        tasks.append(asyncio.create_task(agent.arun(f"Message {number}", conversation="c")))
        await waiting(agent.runtime, number + 1)
    assert (await scripted(agent.runtime, [], "Free").arun("Hi", conversation="other")).output == "Free"
    assert not any(agent.model.requests for agent in agents)
    first.go.set()
    await asyncio.gather(*tasks)
    assert texts(agent) == ["First", "First answer", "Message 0", "Answer 0", "Message 1", "Answer 1", "Message 2"]


async def test_a_waiting_run_can_be_cancelled(first, runtime):
    agent = scripted(runtime, [], "Hello")
    task = asyncio.create_task(agent.arun("Mail everyone", conversation="c"))
    await runtime.acancel(*await waiting(runtime))
    assert (await task).status == "cancelled"
    first.go.set()
    assert (await agent.arun("Hi", conversation="c")).output == "Hello" and "Mail everyone" not in texts(agent)


async def test_the_wait_is_no_part_of_the_time_budget(first, runtime, monkeypatch):
    monkeypatch.setattr("sayso.store.repositories.turns._is_alive", lambda holder, _: holder is not None)
    task = asyncio.create_task(scripted(runtime, [], "Hi", budget=Budget(seconds=30)).arun("Hi", conversation="c"))
    await waiting(runtime)
    pass_time(monkeypatch, 60)
    first.go.set()
    assert (await task).output == "Hi"


async def test_a_paused_run_gives_up_its_turn_and_waits_for_it_again(runtime, shop):
    agent, model = scripted(runtime, [shop], REFUND, "Refunded"), Held()
    paused = await agent.arun("Refund", conversation="c")
    other = Agent(model, name="agent", runtime=runtime)
    later = asyncio.create_task(other.arun("Any news?", conversation="c"))
    await model.asked.wait()
    assert (await agent.aresume(paused.id)).status == "paused"
    await runtime.aapprove(paused.pending[0].id, by="dana")
    resumed = asyncio.create_task(agent.aresume(paused.id))
    assert await waiting(runtime) == [paused.id] and len(agent.model.requests) == 1
    model.go.set()
    assert [run.status for run in await asyncio.gather(later, resumed)] == ["completed"] * 2


HOLDER = """
import sys, time
from sayso import Agent, Runtime
from sayso.testing import ScriptedModel

def hold(request):
    print("asked", flush=True)
    time.sleep(60)

Agent(ScriptedModel(hold), name="agent", runtime=Runtime(sys.argv[1])).run("Mail everyone", conversation="c")
"""


async def test_the_turn_holds_across_processes_and_ends_with_a_crash(runtime, location):
    agent = scripted(runtime, [], "Hello")
    with subprocess.Popen([sys.executable, "-c", HOLDER, str(location)], stdout=subprocess.PIPE) as process:
        try:
            assert await asyncio.to_thread(process.stdout.readline) == b"asked\n"
            task = asyncio.create_task(agent.arun("Hi", conversation="c"))
            await waiting(runtime)
            assert not agent.model.requests
        finally:
            process.kill()
    assert (await task).output == "Hello" and "Mail everyone" not in texts(agent)


def test_a_called_agent_works_within_its_callers_turn(runtime):
    helper = scripted(runtime, [], "Helped", name="helper")
    run = scripted(runtime, [helper], call("helper", prompt="Help"), "Done").run("Go", conversation="c")
    assert run.calls[0].content == "Helped"


def test_so_does_a_run_that_a_tool_starts_in_the_same_conversation(runtime):
    @tool(severity="read-only", timeout=20)
    def ask_again() -> str:
        """Ask."""
        return agent.run("Inner", conversation="c").output

    agent = scripted(runtime, [ask_again], call("ask_again"), "Inner answer", "Done")
    assert agent.run("Outer", conversation="c").calls[0].content == "Inner answer"


def test_a_stream_that_nobody_reads_lets_later_runs_go_first(runtime, shop, monkeypatch):
    monkeypatch.setattr("sayso.agent.turn_taking.READER_WAIT", 0.05)
    updates = scripted(runtime, [shop], call("get_order", order="A"), "Shipped").stream("Where?", conversation="c")
    next(updates)
    assert scripted(runtime, [], "Hello").run("Hi", conversation="c").output == "Hello"
    assert list(updates)[-1].run.output == "Shipped"
