from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolApproved,
    ToolCallPart,
)
from pydantic_ai.models.function import FunctionModel

from sayso.integrations.pydantic_ai import SaysoToolset
from tests.integrations.shop import done


def outer_agent(toolset, tool, arguments, offered=None):
    def reply(messages, info):
        if offered is not None:
            offered.append({tool.name: tool for tool in info.function_tools})
        asked = messages[-1].parts[-1].part_kind == "user-prompt"
        return ModelResponse([ToolCallPart(tool, arguments, "same") if asked else TextPart("done")])

    return Agent(FunctionModel(reply), toolsets=[toolset], output_type=[str, DeferredToolRequests])


async def test_the_list_follows_the_user_and_the_policy_from_step_to_step(shop):
    offered = []
    outer = outer_agent(SaysoToolset(shop, user=lambda ctx: ctx.deps), "whoami", {}, offered)
    await outer.run("Go", deps="boss")
    await shop.runtime.admin.aswitch("shop", "local.refund", False)
    await outer.run("Go", deps="u1")
    assert offered[0].keys() - offered[-1].keys() == {"takings", "refund"}
    assert (offered[0]["refund"].sequential, offered[0]["whoami"].sequential) == (True, False)


async def test_a_call_id_used_again_in_the_next_run_of_a_conversation_is_no_replay(shop):
    outer = outer_agent(SaysoToolset(shop), "add_note", {"text": "a"})
    first = await outer.run("Go")
    await outer.run("Go", message_history=first.all_messages())
    assert done() == ["a", "a"]


async def test_a_stored_history_resumes_once_and_its_own_edits_are_not_approved(shop):
    outer = outer_agent(SaysoToolset(shop), "refund", {"cents": 5})
    paused = await outer.run("Go", user_id="u1")
    await shop.runtime.aapprove(paused.output.metadata["same"]["call_id"], by="dana")

    async def resume(approval):
        history = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
        results = paused.output.build_results(approvals={"same": approval})
        return (await outer.run(message_history=history, deferred_tool_results=results, user_id="u1")).output

    assert isinstance(await resume(ToolApproved(override_args={"cents": 5000})), DeferredToolRequests)
    assert [await resume(True), await resume(True)] == ["done", "done"]
    assert done() == ["u1 5"]
