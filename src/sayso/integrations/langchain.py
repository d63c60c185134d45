"""An agent's governed tools as LangChain tools, which pause a LangGraph graph."""

from contextlib import suppress
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from pydantic import PrivateAttr

from sayso.agent import Agent
from sayso.core.conversation import ReplyRef
from sayso.core.json import Json, fingerprint, plain
from sayso.core.messages import ToolSpec
from sayso.core.threads import block, blocking
from sayso.integrations.bridge import Bridge, BridgeResult, FrameworkCall, PerRun, value_for_run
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
        """Passes the arguments as one value. As keywords, `config` or `self` would clash with LangChain's own."""
        return (tool_input, tool_call_id), {}

    def _run(self, arguments: Json, call_id: str | None, /, config: RunnableConfig) -> ToolMessage | str:
        framework_call = self._framework_call(arguments, call_id, config)
        while (result := block(self._bridge.call(framework_call))).waits and framework_call.replay_id:
            _interrupt(result)
        return self._tool_output(result, call_id)

    async def _arun(self, arguments: Json, call_id: str | None, /, config: RunnableConfig) -> ToolMessage | str:
        framework_call = self._framework_call(arguments, call_id, config)
        while (result := await self._bridge.call(framework_call)).waits and framework_call.replay_id:
            _interrupt(result)
        return self._tool_output(result, call_id)

    def _framework_call(self, arguments: Json, call_id: str | None, config: RunnableConfig) -> FrameworkCall:
        configured = config.get("configurable", {})
        thread = configured.get("thread_id")
        # Without a graph's step and a call's id, a replay cannot be told from a second call, nor a pause resumed.
        replayable = call_id is not None and "langgraph_step" in config.get("metadata", {})
        return FrameworkCall(
            tool=self._spec.name,
            arguments=arguments,
            user=value_for_run(self._user, config, configured.get("user_id")),
            thread=None if thread is None else str(thread),
            replay_id=[_step(config), call_id] if replayable else None,
            reply_ref=_reply_ref(config) if replayable else None,
        )

    def _tool_output(self, result: BridgeResult, call_id: str | None) -> ToolMessage | str:
        message = result.message
        if call_id is None:
            return message.text
        images = [{"type": "image", "base64": image.data, "mime_type": image.media_type} for image in message.images]
        return ToolMessage(
            [{"type": "text", "text": message.text}, *images] if images else message.text,
            tool_call_id=call_id,
            name=self.name,
            status="error" if message.failed else "success",
            artifact=result.reference,
        )


def _step(config: RunnableConfig) -> Json:
    """Identifies the graph's current step. The namespace lists the task of each enclosing graph, and then this task."""
    metadata = config["metadata"]
    namespace = metadata["langgraph_checkpoint_ns"]
    if config["configurable"].get("__pregel_checkpointer") is None:
        return namespace  # steps count from 0 in every invocation, and only task ids tell those apart
    # A task gets a new id if the process died before its checkpoint was saved. Its step and path stay.
    return [namespace.rpartition(":")[0], metadata["langgraph_step"], plain(metadata["langgraph_path"])]


def _reply_ref(config: RunnableConfig) -> ReplyRef:
    """The user's latest message and the model's reply, if the graph keeps them under `messages`."""
    messages: list[Any] = []
    with suppress(KeyError, TypeError):
        messages = list(config["configurable"]["__pregel_read"]("messages", False))
    said = [message for message in messages if getattr(message, "type", None) == "human"]
    if config["configurable"].get("__pregel_checkpointer") is None:
        reply = getattr(messages[-1], "id", None) if messages else None
        return ReplyRef(fingerprint([(each.id, each.content) for each in said[-1:]]), reply or "", unordered=True)
    # A crash can lose checkpoints, and the ids of their messages with them. The texts and the step come again.
    message = fingerprint(len(said), [each.content for each in said[-1:]])
    return ReplyRef(message, fingerprint(_step(config)[:2]), unordered=True)


def _interrupt(result: BridgeResult) -> None:
    """Pauses the graph. The value that it is resumed with is ignored, as decisions are read from the store."""
    from langgraph.types import interrupt  # LangChain's tools work without LangGraph

    interrupt(result.reference)
