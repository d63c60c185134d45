"""Events are frozen values that store only what differs from their defaults."""

from dataclasses import FrozenInstanceError, replace

import pytest

from sayso.core.events import TYPES, Ended, Event, Prompted
from sayso.core.status import CallStatus


def test_a_misspelt_field_is_an_error():
    with pytest.raises(TypeError, match="txet"):
        Prompted(txet="Hello")
    with pytest.raises(TypeError, match="txet"):
        replace(Prompted(), txet="Hello")
    with pytest.raises(FrozenInstanceError):
        Prompted().text = "Hello"


def test_only_fields_that_differ_from_their_default_are_stored():
    ended = Ended(call="c", status=CallStatus.OK, content=0, sources=(), rule="", cached=False, latency_ms=0.0)
    assert ended.details() == {"content": 0, "latency_ms": 0.0}
    assert ended.scrubbed(lambda value: [value]).details() == {"content": [0], "latency_ms": 0.0}


@pytest.mark.parametrize("kind", TYPES)
def test_an_erased_event_can_still_be_read(kind):
    status = "running" if kind.startswith("run_") else "ok"
    event = Event.decode(kind, {"at": 5, "call": "", "tool": "", "status": status})
    assert (event.kind, event.at, event.details()) == (kind, 5, {})
