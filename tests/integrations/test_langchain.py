import pytest
from langchain.agents import create_agent
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy

from sayso.integrations.langchain import asayso_tools, sayso_tools
from tests.integrations.drive import scripted_chat
from tests.integrations.shop import done

GO = {"messages": [("user", "Go")]}
THREAD = {"configurable": {"thread_id": "t", "user_id": "u1"}}
NOTE = ("add_note", {"text": "a"})


async def test_the_model_gets_saysos_definition(shop):
    tools = {tool.name: convert_to_openai_tool(tool)["function"] for tool in await asayso_tools(shop)}
    assert tools["refund"]["description"] == "Refund an order."
    assert list(tools["refund"]["parameters"]["properties"]) == ["cents"]


def test_one_graph_serves_many_users(shop):
    graph = create_agent(scripted_chat([("whoami", {})]), sayso_tools(shop))
    for user in ("u1", "u2"):
        assert user in graph.invoke(GO, {"configurable": {"user_id": user}})["messages"][2].content


@pytest.mark.parametrize("config", [{}, THREAD])
def test_without_a_checkpointer_a_second_invocation_is_no_replay(shop, config):
    graph = create_agent(scripted_chat([NOTE]), sayso_tools(shop))
    graph.invoke(GO, config)
    graph.invoke(GO, config)
    assert done() == ["a", "a"]


def test_calls_with_no_thread_share_their_users_taint(shop):
    tools = sayso_tools(shop)
    create_agent(scripted_chat([("read_review", {})]), tools).invoke(GO, {"configurable": {"user_id": "u1"}})
    writer = create_agent(scripted_chat([NOTE]), tools)
    assert "__interrupt__" in writer.invoke(GO, {"configurable": {"user_id": "u1"}})
    assert "__interrupt__" not in writer.invoke(GO, {"configurable": {"user_id": "u2"}})


def one_node(node, checkpointer=None, **options):
    builder = StateGraph(MessagesState).add_node("work", node, **options).add_edge(START, "work")
    return builder.compile(checkpointer=checkpointer)


def asking(*calls):
    asked = [{"name": name, "args": sent, "id": "same"} for name, sent in calls]
    return {"messages": [{"role": "assistant", "content": "", "tool_calls": asked}]}


@pytest.mark.parametrize("nested", [False, True])
def test_a_call_id_used_again_in_a_later_step_is_no_replay(shop, nested):
    node = ToolNode(sayso_tools(shop))
    graph = one_node(one_node(node) if nested else node, InMemorySaver())
    for _ in range(3):
        graph.invoke(asking(NOTE), THREAD)
    assert [call.status for call in shop.runtime.calls()] == ["ok", "limited", "ok"]
    assert done() == ["a", "a"]


def test_a_node_that_is_retried_does_not_repeat_its_call(shop):
    note, tries = next(tool for tool in sayso_tools(shop) if tool.name == "add_note"), []

    def flaky(state):
        tries.append(note.invoke({"type": "tool_call", "name": "add_note", "args": {"text": "a"}, "id": "1"}).content)
        if len(tries) == 1:
            raise ConnectionError

    one_node(flaky, retry_policy=RetryPolicy(initial_interval=0, jitter=False)).invoke(GO)
    assert (tries, done()) == (["Noted", "Noted"], ["a"])


def test_several_calls_in_one_node_are_decided_one_by_one(shop):
    graph = one_node(ToolNode(sayso_tools(shop)), InMemorySaver())
    graph.invoke(asking(NOTE, ("refund", {"cents": 500}), ("refund", {"cents": 9000})), THREAD)
    pending = {call.arguments["cents"]: call.id for call in shop.runtime.calls(status="pending")}
    shop.runtime.reject(pending[9000], by="dana")
    assert graph.invoke(Command(resume=True), THREAD)["__interrupt__"][0].value["call_id"] == pending[500]
    shop.runtime.approve(pending[500], by="dana")
    results = graph.invoke(Command(resume=True), THREAD)["messages"][1:]
    assert [message.status for message in results] == ["success", "success", "error"]
    assert done() == ["a", "u1 500"]


def test_outside_a_graph_a_pending_call_is_a_result_that_names_its_run(shop):
    refund = next(tool for tool in sayso_tools(shop, user="u1") if tool.name == "refund")
    told = refund.invoke({"type": "tool_call", "name": "refund", "args": {"cents": 5}, "id": "1"})
    assert "waiting for someone" in told.content
    shop.runtime.approve(told.artifact["call_id"], by="dana")
    assert shop.runtime.resume(told.artifact["run_id"]).output == "Refunded"
    assert done() == ["u1 5"]


def test_a_nodes_own_calls_with_no_id_are_never_replays(shop):
    note = next(tool for tool in sayso_tools(shop) if tool.name == "add_note")
    one_node(lambda state: {"messages": [note.invoke({"text": text}) for text in "aba"]}).invoke(GO)
    assert done() == ["a", "b", "a"]
