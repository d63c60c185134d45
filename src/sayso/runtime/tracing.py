"""OpenTelemetry spans in the GenAI conventions. A program that never imports OpenTelemetry pays nothing for them."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Literal

from sayso.core.json import JsonObject, dumps
from sayso.core.messages import Message, Reply, Request, ToolMessage
from sayso.core.secrets import Secrets

if TYPE_CHECKING:
    from opentelemetry.trace import Span

Attributes = Mapping[str, str | int | None]
PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini"}
"""The conventions' names for providers, where they are not ours."""
_NOTHING = nullcontext(None)


def span(
    operation: Literal["invoke_agent", "chat", "execute_tool"], name: str, attributes: Attributes
) -> AbstractContextManager["Span | None"]:
    """A span around the work, or None if nothing records it."""
    return _span(operation, name, attributes) if "opentelemetry.trace" in sys.modules else _NOTHING


@contextmanager
def _span(operation: str, name: str, attributes: Attributes) -> Iterator["Span | None"]:
    from opentelemetry import trace

    kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
    # An exception's message may hold content or a secret, so only its type is recorded.
    with trace.get_tracer("sayso").start_as_current_span(
        f"{operation} {name}", kind=kind, record_exception=False, set_status_on_exception=False
    ) as current:
        note(current, {"gen_ai.operation.name": operation, **attributes})
        try:
            yield current if current.is_recording() else None
        except Exception as error:
            note(current, {}, error=type(error).__name__)
            raise


def note(current: "Span", attributes: Attributes, error: str | None = None) -> None:
    """Adds the attributes that have values. With `error`, the span has failed."""
    from opentelemetry.trace import StatusCode

    current.set_attributes(
        {key: value for key, value in {**attributes, "error.type": error}.items() if value is not None}
    )
    if error:
        current.set_status(StatusCode.ERROR)


def wants_content() -> bool:
    """Whether the user asked for messages, arguments and results in spans."""
    return os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower() not in (
        "",
        "false",
        "no_content",
    )


def of_reply(request: Request, reply: Reply, secrets: Secrets) -> Attributes:
    """What a model call's span says of its outcome."""
    usage = reply.usage
    attributes: dict[str, str | int | None] = {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
    }
    if wants_content():
        answer = _message(reply) | {"finish_reason": reply.cut_off or ("tool_call" if reply.calls else "stop")}
        attributes["gen_ai.system_instructions"] = dumps([{"type": "text", "content": request.instructions}])
        attributes["gen_ai.input.messages"] = dumps([_message(message) for message in request.messages])
        attributes["gen_ai.output.messages"] = dumps(secrets.scrub([answer]))
    return attributes


def _message(message: Message) -> JsonObject:
    if isinstance(message, ToolMessage):
        return {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": message.call_id, "response": message.text}],
        }
    parts = [{"type": "text", "content": message.text}] if message.text else []
    if isinstance(message, Reply):
        parts += [{"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in message.calls]
    return {"role": "assistant" if isinstance(message, Reply) else "user", "parts": parts}
