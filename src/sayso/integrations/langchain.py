"""An agent's governed tools as LangChain tools, which pause a LangGraph graph."""

from contextlib import suppress
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from pydantic import PrivateAttr

from sayso.agent import Agent
from sayso.core.conversation import ModelTurn
from sayso.core.json import Json, fingerprint, plain
from sayso.core.messages import ToolSpec
from sayso.core.threads import block, blocking
from sayso.integrations.bridge import Attempt, Bridge, Outcome, PerRun, chosen
from sayso.schema.adapt import shared_parameters


async def asayso_tools(agent: Agent, *, user: PerRun[RunnableConfig] = None) -> list[BaseTool]:
    """The tools that `agent` may call now. The user is the run's `configurable["user_id"]`, unless given here."""
    offered = await agent.runtime.avisible_tools(agent, user=user if isinstance(user, str) else None)
    return [SaysoTool(Bridge(agent, "langchain"), tool.spec, user) for tool in offered]


sayso_tools = blocking(asayso_tools)


class SaysoTool(BaseTool):
    """One governed tool. In a graph, a call that waits interrupts it, and again on each resume until it is decided."""

    _bridge: Bridge = PrivateAttr()
    _spec: ToolSpec = PrivateAttr()
    _user: PerRun[RunnableConfig] = PrivateAttr()

    def __init__(self, bridge: Bridge, spec: ToolSpec, user: PerRun[RunnableConfig]) -> None:
        super().__init__(name=spec.name, description=spec.description, args_schema=plain(shared_parameters(spec)))
        self._bridge, self._spec, self._user = bridge, spec, user

    def _to_args_and_kwargs(self, tool_input: Json, tool_call_id: str | None) -> tuple[Any, dict[str, Any]]:
        """As keywords, an argument named `config` or `self` would be lost among LangChain's own."""
        return (tool_input, tool_call_id), {}

    def _run(self, arguments: Json, call_id: str | None, /, config: RunnableConfig) -> ToolMessage | str:
        attempt = self._attempt(arguments, call_id, config)
        while (outcome := block(self._bridge.call(attempt))).waits and attempt.place:
            _interrupt(outcome)
        return self._told(outcome, call_id)

    async def _arun(self, arguments: Json, call_id: str | None, /, config: RunnableConfig) -> ToolMessage | str:
        attempt = self._attempt(arguments, call_id, config)
        while (outcome := await self._bridge.call(attempt)).waits and attempt.place:
            _interrupt(outcome)
        return self._told(outcome, call_id)

    def _attempt(self, arguments: Json, call_id: str | None, config: RunnableConfig) -> Attempt:
        configured = config.get("configurable", {})
        thread = configured.get("thread_id")
        # Without a graph's step and a call's id, a replay cannot be told from a second call, nor a pause resumed.
        placed = call_id is not None and "langgraph_step" in config.get("metadata", {})
        return Attempt(
            tool=self._spec.name,
            arguments=arguments,
            user=chosen(self._user, config, configured.get("user_id")),
            thread=None if thread is None else str(thread),
            place=[_step(config), call_id] if placed else None,
            model_turn=_model_turn(config) if placed else None,
        )

    def _told(self, outcome: Outcome, call_id: str | None) -> ToolMessage | str:
        told = outcome.message
        if call_id is None:
            return told.text
        images = [{"type": "image", "base64": image.data, "mime_type": image.media_type} for image in told.images]
        return ToolMessage(
            [{"type": "text", "text": told.text}, *images] if images else told.text,
            tool_call_id=call_id,
            name=self.name,
            status="error" if told.failed else "success",
            artifact=outcome.notice,
        )


def _step(config: RunnableConfig) -> Json:
    """Where the graph stands. The namespace names each enclosing graph's task, and ends with this one's."""
    metadata = config["metadata"]
    namespace = metadata["langgraph_checkpoint_ns"]
    if config["configurable"].get("__pregel_checkpointer") is None:
        return namespace  # steps count from 0 in every invocation, and only task ids tell those apart
    # A task gets a new id if the process died before its checkpoint was saved. Its step and path stay.
    return [namespace.rpartition(":")[0], metadata["langgraph_step"], plain(metadata["langgraph_path"])]


def _model_turn(config: RunnableConfig) -> ModelTurn:
    """The user's latest message and the model's reply, if the graph keeps them under `messages`."""
    messages: list[Any] = []
    with suppress(KeyError, TypeError):
        messages = list(config["configurable"]["__pregel_read"]("messages", False))
    said = [message for message in messages if getattr(message, "type", None) == "human"]
    if config["configurable"].get("__pregel_checkpointer") is None:
        reply = getattr(messages[-1], "id", None) if messages else None
        return ModelTurn(fingerprint([(each.id, each.content) for each in said[-1:]]), reply or "", unordered=True)
    # A crash can lose checkpoints, and the ids of their messages with them. The texts and the step come again.
    message = fingerprint(len(said), [each.content for each in said[-1:]])
    return ModelTurn(message, fingerprint(_step(config)[:2]), unordered=True)


def _interrupt(outcome: Outcome) -> None:
    """Whatever the graph is resumed with is no decision: that is read from the store."""
    from langgraph.types import interrupt  # LangChain's tools work without LangGraph

    interrupt(outcome.notice)
