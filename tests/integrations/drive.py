"""Scripted tool calls through each real framework.

    step = DRIVERS["langgraph"](agent, "refund", {"order": "A1"}, user="u1")
    step.waiting    # the ids of the Sayso calls that paused the framework
    step.told       # what the model read, or None while the framework is paused
    step = step.go_on()    # resumes in the framework's way, which decides nothing

Arguments are a dictionary, or the text that the model sent. `then` holds the calls of the model's later turns, all
under the same call id where the framework allows that. A tool that the model was not offered never reaches Sayso: the
framework refuses it, and `told` has its words. `earlier` is the number of exchanges in the conversation's history. Call
these from a plain `def` test.
"""

import asyncio
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Step:
    results: list
    waiting: list[str] = field(default_factory=list)
    go_on: Callable[[], "Step"] | None = None

    @property
    def told(self):
        return None if self.waiting else self.results[-1]


def _chat(earlier):
    go, done = {"role": "user", "content": "Go"}, {"role": "assistant", "content": "done"}
    return [go, done] * earlier + [go]


def pydantic_ai(agent, tool, arguments, *, user=None, thread=None, then=(), earlier=0, sync=True):
    from pydantic_ai import Agent, DeferredToolRequests, ModelRequest, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from sayso.integrations.pydantic_ai import SaysoToolset

    turns = [ToolCallPart(name, sent, "call_0") for name, sent in [(tool, arguments), *then]] + [TextPart("done")]
    model = FunctionModel(lambda messages, info: ModelResponse([turns.pop(0)]))
    outer = Agent(model, toolsets=[SaysoToolset(agent)], output_type=[str, DeferredToolRequests])

    def run(*prompt, **options):
        options |= {"user_id": user, "conversation_id": thread}
        result = outer.run_sync(*prompt, **options) if sync else asyncio.run(outer.run(*prompt, **options))
        history, paused = result.all_messages(), result.output
        parts = [part for message in history for part in message.parts]
        results = [part.content for part in parts if part.part_kind in ("tool-return", "retry-prompt")]
        if paused == "done":
            return Step(results)
        return Step(
            results,
            [notice["call_id"] for notice in paused.metadata.values()],
            lambda: run(message_history=history, deferred_tool_results=paused.build_results(approve_all=True)),
        )

    exchange = [ModelRequest.user_text_prompt("Go"), ModelResponse([TextPart("done")])]
    return run("Go", message_history=exchange * earlier)


def openai_agents(agent, tool, arguments, *, user=None, thread=None, then=(), earlier=0, sync=True):
    from agents import Agent, RunConfig, Runner, RunState
    from agents.testing import ScriptedModel, assistant_message, function_call

    from sayso.integrations.openai_agents import SaysoTools

    calls = [(tool, arguments), *then]
    turns = [[function_call(name, sent, call_id=f"call_{n}")] for n, (name, sent) in enumerate(calls)]
    governed = SaysoTools(agent, thread=lambda run: run.context["thread"], user=lambda run: run.context["user"])
    outer = Agent(name="outer", model=ScriptedModel([*turns, [assistant_message("done")]]), tools=governed.tools())
    config = RunConfig(tracing_disabled=True, tool_not_found_behavior="return_error_to_model")

    def run(given, **options):
        options["run_config"] = config
        result = Runner.run_sync(outer, given, **options) if sync else asyncio.run(Runner.run(outer, given, **options))
        results = [item["output"] for item in result.to_input_list() if item.get("type") == "function_call_output"]
        if not result.interruptions:
            return Step(results)

        def go_on():
            state = asyncio.run(RunState.from_string(outer, result.to_state().to_string()))
            for item in state.get_interruptions():
                state.approve(item)
            return run(state)

        waiting = [call.id for call in governed.waiting(result)]
        return Step(results, waiting, go_on) if waiting else go_on()  # the SDK itself pauses on text that is no JSON

    return run(_chat(earlier), context={"user": user, "thread": thread or uuid.uuid4().hex})


def scripted_chat(*turns, prefix="call"):
    """A LangChain model whose turns are lists of (tool, arguments), counted from the user's latest message."""
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Scripted(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            kinds = [message.type for message in reversed(messages)]
            turn = [*turns, []][kinds[: kinds.index("human")].count("ai")]
            ids = (f"{prefix}_{kinds.count('ai')}_{n}" for n in range(len(turn)))
            calls = [{"name": name, "args": sent, "id": id} for (name, sent), id in zip(turn, ids, strict=True)]
            return ChatResult(
                generations=[ChatGeneration(message=AIMessage("" if calls else "done", tool_calls=calls))]
            )

    return Scripted()


def langgraph(agent, tool, arguments, *, user=None, thread=None, then=(), earlier=0, sync=True):
    """LangChain keeps arguments that are no JSON object from every tool, so those cannot be sent."""
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    from sayso.integrations.langchain import sayso_tools

    calls = [(tool, arguments), *then]
    model = scripted_chat(
        *([(name, json.loads(sent or "{}") if isinstance(sent, str) else sent)] for name, sent in calls)
    )
    graph = create_agent(model, sayso_tools(agent, user=user), checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": thread or uuid.uuid4().hex}}

    def run(given):
        state = graph.invoke(given, config) if sync else asyncio.run(graph.ainvoke(given, config))
        results = [message.content for message in state["messages"] if message.type == "tool"]
        waiting = [pause.value["call_id"] for pause in state.get("__interrupt__", ())]
        return Step(results, waiting, (lambda: run(Command(resume=True))) if waiting else None)

    return run({"messages": _chat(earlier)})


DRIVERS = {"pydantic-ai": pydantic_ai, "openai-agents": openai_agents, "langgraph": langgraph}
