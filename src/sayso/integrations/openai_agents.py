"""An agent's governed tools as function tools of the OpenAI Agents SDK."""

import json
from contextlib import suppress
from functools import partial
from typing import Any

from agents import FunctionTool, RunContextWrapper, ToolOutputImage, ToolOutputText
from agents.result import RunResultBase
from agents.tool_context import ToolContext

from sayso.agent import Agent
from sayso.core.conversation import ReplyRef
from sayso.core.errors import ConfigError
from sayso.core.json import Json, JsonObject, fingerprint, loads, plain
from sayso.core.messages import ToolSpec
from sayso.core.results import Call
from sayso.core.threads import blocking
from sayso.integrations.bridge import Bridge, FrameworkCall, PerRun, value_for_run
from sayso.schema.adapt import shared_parameters

Context = RunContextWrapper[Any]


class SaysoTools:
    """The tools of `agent`, for `agents.Agent(tools=SaysoTools(...).tools())`.

    The SDK tells a tool neither its conversation nor its user, so `thread` and `user` do: each is text, or a function
    of the run's `RunContextWrapper`.
    """

    def __init__(self, agent: Agent, *, thread: PerRun[Context], user: PerRun[Context] = None) -> None:
        self._bridge, self._thread, self._user = Bridge(agent, "openai-agents"), thread, user

    async def atools(self) -> list[FunctionTool]:
        """Returns the tools that the agent's role may call. Each run is offered those that its user may call."""
        agent = self._bridge.agent
        profile = agent.profile
        toolbox = await agent.runtime.catalog.toolbox(profile)
        return [self._tool(spec) for spec in toolbox.visible_tools(profile.tiers).specs]

    async def awaiting(self, result: RunResultBase) -> list[Call]:
        """Returns the interrupted calls that still wait for `approve`, `reject`, `submit` or `resolve`."""
        calls = []
        for item in getattr(result, "interruptions", ()):
            framework_call = self._framework_call(
                item.name, result.context_wrapper, _parsed(item.arguments or ""), item.call_id
            )
            if (found := await self._bridge.find(framework_call)) and found.call.status in ("pending", "unknown"):
                calls.append(found.call)
        return calls

    tools, waiting = blocking(atools), blocking(awaiting)

    def _tool(self, spec: ToolSpec) -> FunctionTool:
        return FunctionTool(
            name=spec.name,
            description=spec.description,
            params_json_schema=plain(shared_parameters(spec)),
            strict_json_schema=False,
            is_enabled=partial(self._is_offered, spec.name),
            needs_approval=partial(self._waits, spec.name),
            on_invoke_tool=partial(self._collect, spec.name),
        )

    async def _is_offered(self, name: str, context: Context, _: object) -> bool:
        agent = self._bridge.agent
        offered = await agent.runtime.avisible_tools(agent, user=value_for_run(self._user, context))
        return any(tool.spec.name == name for tool in offered)

    async def _waits(self, name: str, context: Context, arguments: JsonObject, call_id: str) -> bool:
        """Makes the call, and returns whether it waits. This is the only hook in which the SDK can pause."""
        return (await self._bridge.call(self._framework_call(name, context, arguments, call_id))).waits

    async def _collect(self, name: str, context: ToolContext[Any], raw: str) -> object:
        message = (
            await self._bridge.call(self._framework_call(name, context, _parsed(raw), context.tool_call_id))
        ).message
        images = [ToolOutputImage(image_url=f"data:{image.media_type};base64,{image.data}") for image in message.images]
        return [ToolOutputText(text=message.text), *images] if images else message.text

    def _framework_call(self, name: str, context: Context, arguments: Json, call_id: str) -> FrameworkCall:
        if not (thread := value_for_run(self._thread, context)):
            raise ConfigError("SaysoTools needs the conversation's id. Have `thread` give text that is not empty.")
        # The SDK keeps call ids unique within a run. What the user has said so far tells a conversation's runs apart.
        items: list[Any] = context.turn_input
        step = [item.get("content") for item in items if item.get("role") == "user"]
        user = value_for_run(self._user, context)
        turn = ReplyRef(fingerprint(step), str(context.usage.requests or call_id), unordered=True)
        return FrameworkCall(
            tool=name, arguments=arguments, user=user, thread=str(thread), replay_id=[step, call_id], reply_ref=turn
        )


def _parsed(raw: str) -> Json:
    """Parses arguments as the SDK does for `needs_approval`, so both hooks make the same key. Else returns the text."""
    with suppress(ValueError):
        if isinstance(sent := json.loads(raw, parse_constant=loads), dict):  # `loads` refuses NaN, as the SDK does
            return sent
    return raw
