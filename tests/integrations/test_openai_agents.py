import pytest
from agents import Agent, Runner, RunState, SQLiteSession
from agents.testing import ScriptedModel, assistant_message, function_call

from sayso.integrations.openai_agents import SaysoTools
from tests.integrations.shop import done


async def outer_agent(governed, tool, arguments, runs):
    turns = [[function_call(tool, arguments, call_id="same")], [assistant_message("done")]] * runs
    return Agent(name="outer", model=ScriptedModel(turns), tools=await governed.atools())


async def test_a_call_id_used_again_in_a_sessions_next_run_is_no_replay(shop):
    outer = await outer_agent(SaysoTools(shop, thread="t"), "add_note", {"text": "a"}, 2)
    session = SQLiteSession("t")
    for _ in range(2):
        await Runner.run(outer, "Again", session=session)
    assert done() == ["a", "a"]


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_stored_state_with_a_session_resumes_the_same_call(shop, streamed):
    governed, session = SaysoTools(shop, thread="t", user="u1"), SQLiteSession("t")
    outer = await outer_agent(governed, "refund", {"cents": 5}, 1)
    await session.add_items([{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello"}])

    async def run(given):
        if not streamed:
            return await Runner.run(outer, given, session=session)
        result = Runner.run_streamed(outer, given, session=session)
        async for _ in result.stream_events():
            pass
        return result

    paused = await run([{"role": "user", "content": [{"type": "input_text", "text": "Refund"}]}])
    [call] = await governed.awaiting(paused)
    await shop.runtime.aapprove(call.id, by="dana")
    assert (await governed.awaiting(paused), done()) == ([], [])
    state = await RunState.from_string(outer, paused.to_state().to_string())
    state.approve(*state.get_interruptions())
    assert (await run(state)).final_output == "done"
    assert (done(), len(shop.runtime.calls())) == (["u1 5"], 1)


async def test_a_run_with_no_thread_is_refused(shop):
    outer = await outer_agent(SaysoTools(shop, thread=lambda run: None), "add_note", {"text": "a"}, 1)
    with pytest.raises(Exception, match="needs the conversation's id"):
        await Runner.run(outer, "Go")
    assert done() == []
