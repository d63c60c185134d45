"""A tool and a rule to decide about."""

from sayso.core.operation import Operation
from sayso.core.values import Severity
from sayso.policy import Rule

SCHEMA = {
    "type": "object",
    "properties": {
        "order": {"type": "string"},
        "cents": {"type": "integer"},
        "euros": {"type": "number"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "currency": {"enum": ["EUR", "USD"]},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}},
        "extra": {"type": "object"},
    },
    "$defs": {"Line": {"type": "object", "properties": {"price": {"type": "number"}, "of": {"$ref": "#/$defs/Line"}}}},
}


def operation(severity="read-only", name="refund", schema=SCHEMA, **fields):
    severity = severity and Severity(severity)
    return Operation(
        source="shop", name=name, description="", schema=schema, parse=None, run=None, severity=severity, **fields
    )


def rule(operation="refund", **keys):
    return Rule(**{"source": "shop", "operation": operation, **keys})
