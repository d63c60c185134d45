"""An agent's governed tools as a Pydantic AI toolset."""

from base64 import b64decode
from contextlib import suppress
from typing import Any

from pydantic_ai import ApprovalRequired, BinaryContent, ModelResponse, RunContext, ToolDefinition, UserPromptPart
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from sayso.agent import Agent
from sayso.core.conversation import ReplyRef
from sayso.core.json import JsonObject, dumps, fingerprint, loads, plain
from sayso.integrations.bridge import Bridge, FrameworkCall, PerRun, value_for_run
from sayso.schema.adapt import shared_parameters

_UNREADABLE = "sayso: not a JSON object"


class _PassThroughValidator:
    """Replaces Pydantic AI's validation, so that Sayso validates the arguments and records what is wrong."""

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> JsonObject:
        text = input if isinstance(input, str) else input.decode()
        with suppress(ValueError):
            if isinstance(sent := loads(text.strip() or "{}"), dict):
                return sent
        return {_UNREADABLE: text}

    def validate_python(self, input: Any, **_: Any) -> JsonObject:
        return input if isinstance(input, dict) else {_UNREADABLE: dumps(input)}


class SaysoToolset(AbstractToolset[Any]):
    """The tools that `agent` may call, listed anew for each step. The user is the run's `user_id`, unless given here.

    A call that waits ends the run with `DeferredToolRequests`, so name that among the agent's output types.
    """

    def __init__(self, agent: Agent, *, user: PerRun[RunContext[Any]] = None) -> None:
        self._bridge, self._user = Bridge(agent, "pydantic-ai"), user

    @property
    def id(self) -> str:
        return f"sayso-{self._bridge.agent.name}"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        agent = self._bridge.agent
        return {
            tool.spec.name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=tool.spec.name,
                    description=tool.spec.description,
                    parameters_json_schema=plain(shared_parameters(tool.spec)),
                    strict=False,
                    sequential=not tool.runs_beside_others,
                ),
                max_retries=ctx.max_retries,
                args_validator=_PassThroughValidator(),
            )
            for tool in await agent.runtime.avisible_tools(agent, user=value_for_run(self._user, ctx, ctx.user_id))
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        # `ctx.run_step` starts again when a run is resumed; the number of the model's replies does not.
        step = sum(isinstance(message, ModelResponse) for message in ctx.messages)
        result = await self._bridge.call(
            FrameworkCall(
                tool=name,
                arguments=tool_args[_UNREADABLE] if _is_unreadable(tool_args) else tool_args,
                user=value_for_run(self._user, ctx, ctx.user_id),
                thread=ctx.conversation_id,
                replay_id=[step, ctx.tool_call_id],
                reply_ref=ReplyRef(_latest_message(ctx), str(step)),
            )
        )
        if result.waits:
            raise ApprovalRequired(metadata=result.reference)
        message = result.message
        if message.failed:
            raise ToolFailed(message.text)
        images = [BinaryContent(b64decode(image.data), media_type=image.media_type) for image in message.images]
        return [message.text, *images] if images else message.text


def _latest_message(ctx: RunContext[Any]) -> str:
    """Returns an id for the user's latest message, which is the same when a run is started again after a crash."""
    said = [part.content for message in ctx.messages for part in message.parts if isinstance(part, UserPromptPart)]
    return fingerprint(len(said), str(said[-1:]))


def _is_unreadable(arguments: JsonObject) -> bool:
    return len(arguments) == 1 and isinstance(arguments.get(_UNREADABLE), str)
