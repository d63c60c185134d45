"""The span of a `tools/call` request, which continues the client's trace."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from mcp import types
from opentelemetry import propagate, trace
from opentelemetry.context import Context

from sayso.runtime import tracing


def request_span(params: types.CallToolRequestParams, version: str, request_id: object) -> tracing.Traced:
    """Return a context manager that gives the request's span, or None if nothing records spans."""
    return _span(params, version, request_id) if tracing.in_use() else nullcontext()


@contextmanager
def _span(params: types.CallToolRequestParams, version: str, request_id: object) -> Iterator[trace.Span]:
    attributes = {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": version,
        "jsonrpc.request.id": str(request_id),
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": params.name,
    }
    with trace.get_tracer("sayso").start_as_current_span(
        f"tools/call {params.name}",
        context=_clients_context(params.meta or {}),
        kind=trace.SpanKind.SERVER,
        attributes=attributes,
        record_exception=False,  # an exception's message may hold content or a secret, so only its type is recorded
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except Exception as error:
            tracing.note(span, {}, error=type(error).__name__)
            raise


def _clients_context(meta: Mapping[str, Any]) -> Context | None:
    """Return the trace context in a request's `_meta`. With None, the span is a child of the current one."""
    with suppress(ValueError, TypeError):  # the client's values may be of any type
        context = propagate.extract(meta)
        if trace.get_current_span(context).get_span_context().is_valid:
            return context
    return None
