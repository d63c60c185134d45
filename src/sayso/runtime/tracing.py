"""OpenTelemetry spans in the GenAI conventions. A program that sets up no tracer provider pays nothing for them."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Literal, TypeAlias

from sayso.core.calls import CallState
from sayso.core.json import Json, JsonObject, as_text, dumps, loads
from sayso.core.messages import Message, Model, Reply, Request, ToolCall, ToolMessage
from sayso.core.secrets import Secrets
from sayso.core.state import RunState
from sayso.core.status import CallStatus

if TYPE_CHECKING:
    from opentelemetry.trace import Span

Attributes: TypeAlias = Mapping[str, str | int | Sequence[str] | None]
Traced: TypeAlias = AbstractContextManager["Span | None"]
PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini"}
"""The conventions' names for providers, where they are not ours."""
_NOTHING = nullcontext(None)


def in_use() -> bool:
    """Return whether the program has set up a tracer provider. Some SDKs import OpenTelemetry without one."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not hasattr(trace, "get_tracer_provider"):  # another thread may still be importing it
        return False
    return not isinstance(trace.get_tracer_provider(), (trace.ProxyTracerProvider, trace.NoOpTracerProvider))


def span(
    operation: Literal["invoke_agent", "chat", "execute_tool"],
    name: str,
    attributes: Attributes,
    parent: Mapping[str, str] | None = None,
) -> Traced:
    """Open a span, which is None if nothing records it. `parent` is a W3C context, used if no span is current."""
    return _span(operation, name, attributes, parent) if in_use() else _NOTHING


@contextmanager
def _span(
    operation: str, name: str, attributes: Attributes, parent: Mapping[str, str] | None
) -> Iterator["Span | None"]:
    from opentelemetry import propagate, trace

    orphan = not trace.get_current_span().get_span_context().is_valid
    with trace.get_tracer("sayso").start_as_current_span(
        f"{operation} {name}",
        context=propagate.extract(parent) if parent and orphan else None,
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes=_given({"gen_ai.operation.name": operation, **attributes}),  # samplers see only these
        record_exception=False,  # an exception's message may hold content or a secret, so only its type is recorded
        set_status_on_exception=False,
    ) as current:
        try:
            yield current if current.is_recording() else None
        except Exception as error:
            note(current, {}, error=type(error).__name__)
            raise


def _given(attributes: Attributes) -> dict[str, str | int | Sequence[str]]:
    return {key: value for key, value in attributes.items() if value is not None}


def note(current: "Span", attributes: Attributes, error: str | None = None) -> None:
    """Add the attributes that have values. With `error`, the span has failed."""
    from opentelemetry.trace import StatusCode

    current.set_attributes(_given({**attributes, "error.type": error}))
    if error:
        current.set_status(StatusCode.ERROR)


def wants_content() -> bool:
    """Return whether the user asked for messages, arguments and results in spans."""
    asked = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return asked.strip().lower() in ("true", "span_only", "span_and_event")


def run_span(state: RunState, conversation_id: str | None) -> Traced:
    """Open the span for the time in which one process holds a run's lease."""
    agent = state.start.caller.agent or ""
    known = {"gen_ai.agent.name": agent, "gen_ai.conversation.id": conversation_id, "sayso.run.id": state.id}
    return span("invoke_agent", agent, _of_model(state.start.model or "") | known, state.start.trace)


def chat_span(model: Model, request: Request, conversation_id: str | None) -> Traced:
    """Open the span of one request to a model."""
    return _chat_span(model, request, conversation_id) if in_use() else _NOTHING


@contextmanager
def _chat_span(model: Model, request: Request, conversation_id: str | None) -> Iterator["Span | None"]:
    known = _of_model(model.name)
    more = {"gen_ai.conversation.id": conversation_id, "gen_ai.output.type": None if request.output is None else "json"}
    with span("chat", known["gen_ai.request.model"], known | more) as current:
        try:
            yield current
        finally:  # an adapter finds its server at its first request
            if current and isinstance(server := getattr(model, "server", None), tuple):
                note(current, {"server.address": server[0], "server.port": server[1]})


def _of_model(model: str) -> dict[str, str]:
    provider, _, name = model.partition(":")
    return {"gen_ai.provider.name": PROVIDERS.get(provider, provider), "gen_ai.request.model": name or model}


def call_span(state: RunState, call: CallState, *, known: bool) -> Traced:
    """Open the span of a call's pass through the pipeline. An unknown tool's name is content, so it is left out."""
    if not in_use():
        return _NOTHING
    name = call.tool if known else "unknown"
    attributes = {
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": call.requested.wire_id,
        "gen_ai.agent.name": state.start.caller.agent,
        "sayso.run.id": state.id,
        "sayso.call.id": call.id,
    }
    return span("execute_tool", name, attributes, state.start.trace)


def note_call(current: "Span", call: CallState, secrets: Secrets) -> None:
    """Add a call's status to its span. A call that waits has not failed."""
    attributes: dict[str, str | None] = {"sayso.call.status": str(call.status)}
    if wants_content():
        attributes["gen_ai.tool.call.arguments"] = dumps(secrets.scrub(call.arguments))
        if call.status is CallStatus.OK:
            attributes["gen_ai.tool.call.result"] = as_text(secrets.scrub(call.content))
    fine = call.status in (CallStatus.OK, CallStatus.PENDING, CallStatus.QUEUED)
    note(current, attributes, None if fine else str(call.status))


def of_reply(request: Request, reply: Reply, secrets: Secrets) -> Attributes:
    """Return the attributes that describe a model's reply."""
    finish = _finish_reason(reply)
    attributes: dict[str, str | int | Sequence[str] | None] = {
        "gen_ai.response.model": reply.model,
        "gen_ai.response.id": reply.response_id,
        "gen_ai.response.finish_reasons": [finish],
        "gen_ai.usage.input_tokens": reply.usage.input_tokens,
        "gen_ai.usage.output_tokens": reply.usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": reply.usage.cached_tokens or None,
    }
    if wants_content():
        content = {
            "gen_ai.system_instructions": _text(request.instructions),
            "gen_ai.input.messages": [_message(message) for message in request.messages],
            "gen_ai.output.messages": [_message(reply) | {"finish_reason": finish}],
        }
        attributes |= {key: dumps(secrets.scrub(value)) for key, value in content.items() if value}
    return attributes


def _finish_reason(reply: Reply) -> str:
    from sayso.models.reader import FILTERED, REFUSED, TOKEN_LIMIT  # a program that asks no model need not load it

    if reply.cut_off is None:
        return "tool_call" if reply.calls else "stop"
    if reply.cut_off.startswith((FILTERED, REFUSED)):
        return "content_filter"
    return "length" if reply.cut_off == TOKEN_LIMIT else "error"


def _text(text: str) -> list[JsonObject]:
    return [{"type": "text", "content": text}] if text else []


def _message(message: Message) -> JsonObject:
    if isinstance(message, ToolMessage):
        response = {"type": "tool_call_response", "id": message.call_id, "response": message.text}
        return {"role": "tool", "parts": [response]}
    if isinstance(message, Reply):
        return {"role": "assistant", "parts": [*_text(message.text), *map(_tool_call, message.calls)]}
    return {"role": "user", "parts": _text(message.text)}


def _tool_call(call: ToolCall) -> JsonObject:
    arguments: Json = call.arguments
    with suppress(ValueError):
        arguments = loads(call.arguments)
    return {"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments}
