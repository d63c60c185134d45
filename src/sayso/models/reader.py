"""Building a Reply from a body or a stream of events. Each wire format says what its JSON means."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import orjson

from sayso.core.json import Json, JsonObject, as_text, dumps, loads
from sayso.core.messages import Reply, ToolCall
from sayso.core.values import Usage
from sayso.models.failures import Failure, failure_in_reply
from sayso.models.parts import Part, opaque_of

TOKEN_LIMIT = "the token limit was reached"
FILTERED = "a content filter stopped it"
REFUSED = "the model refused"
_MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError)
_PART_BYTES = 16
"""Even an empty part counts towards the limit, or a stream of them could fill the memory."""


class Reader(ABC):
    """Reads one reply."""

    wire: ClassVar[str]
    has_numbers: ClassVar[bool] = False
    """Whether events hold arguments as objects. orjson is the faster parser, but rounds very long integers."""

    def __init__(self, on_text: Callable[[str], None] | None, max_bytes: int) -> None:
        self.on_text = on_text
        self.max_bytes = max_bytes
        self.parts: list[Part] = []
        self.usage = Usage()
        self.cut_off: str | None = None
        self.finished = False
        """The provider has said why the reply ended."""
        self.closed = False
        """No more events will come."""
        self.spoke = False
        """Text has been passed on, so the request cannot be repeated."""
        self.size = 0
        """Bytes kept so far. A stream's envelopes, which are many times as large, do not count."""
        self._unsaid: list[str] = []

    @abstractmethod
    def read_body(self, body: JsonObject) -> None:
        """Takes in a whole reply."""

    @abstractmethod
    def read_event(self, event: JsonObject) -> None:
        """Takes in one event of a stream."""

    def add(self, part: Part, piece: Any = None) -> Part:
        """Begins a part."""
        self.size += _PART_BYTES + len(part.id + part.name) + (len(dumps(part.fields)) if part.fields else 0)
        self.parts.append(part)
        self.extend(part, piece)
        return part

    def extend(self, part: Part, piece: Any) -> None:
        """Adds to a part. Arguments may come as text or as an object."""
        if piece is None or piece == "":
            return
        text = as_text(piece) if part.kind == "call" else piece
        self.size += len(text.encode())
        part.pieces.append(text)
        if part.kind == "text":
            self._unsaid.append(text)

    def say(self, text: str | None) -> None:
        """Adds to the last part if that is text, and else begins one."""
        if self.parts and (last := self.parts[-1]).kind == "text":
            self.extend(last, text)
        elif text:
            self.add(Part("text"), text)

    def take_body(self, body: bytes) -> None:
        """Reads the bytes of a whole reply."""
        self._check_size(len(body))
        try:
            self.read_body(_unless_error(loads(body)))
        except _MISSHAPEN:
            raise Failure(f"sent no {self.wire} reply. Check the address. It sent: {_text(body)}") from None
        self.finished = True
        self._pass_on()

    def take_events(self, events: list[bytes], held: int) -> None:
        """Reads the data of some events. `held` bytes of the next have come."""
        decode = loads if self.has_numbers else orjson.loads
        for data in events:
            if data == b"[DONE]":
                self.closed = True
            if self.closed:
                break
            try:
                self.read_event(_unless_error(decode(data)))
            except _MISSHAPEN:
                raise Failure(f"broke off its reply with a garbled event: {_text(data)}", passing=True) from None
            self._check_size(self.size)
            self._pass_on()
        self._check_size(held)

    def reply(self) -> Reply:
        """The reply, if all of it came."""
        if not self.finished:
            raise Failure("broke off its reply (the stream ended early).", passing=True)
        text = "".join([part.text for part in self.parts if part.kind == "text"])
        calls = tuple([ToolCall(part.id, part.name, part.text) for part in self.parts if part.kind == "call"])
        return Reply(text, calls, self.usage, self.cut_off, opaque_of(self.parts, self.wire))

    def _check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise Failure(f"sent a reply of more than {self.max_bytes:,} bytes (the limit reply_bytes).")

    def _pass_on(self) -> None:
        """Kept apart from reading, so that an exception in `on_text` is not taken for a bad reply."""
        if self.on_text is not None:
            for text in self._unsaid:
                self.spoke = True
                self.on_text(text)
        self._unsaid.clear()


def count(usage: Json, *names: str) -> int:
    """The sum of these token counts. Servers leave any of them out."""
    return sum(int(usage.get(name) or 0) for name in names) if usage else 0


def _unless_error(value: JsonObject) -> JsonObject:
    if error := value.get("error"):
        raise failure_in_reply(error)
    return value


def _text(data: bytes) -> str:
    return data.decode(errors="replace") or "nothing"
