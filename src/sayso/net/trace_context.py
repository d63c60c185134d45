"""Passing the current trace on to another service."""

import sys


def trace_context() -> dict[str, str]:
    """Returns the current span as W3C `traceparent` and `tracestate`. Baggage may hold anything, so it is left out."""
    carrier: dict[str, str] = {}
    if (trace := sys.modules.get("opentelemetry.trace")) and trace.get_current_span().get_span_context().is_valid:
        from opentelemetry.propagate import inject

        inject(carrier)
        carrier.pop("baggage", None)
    return carrier
