"""Building a Reply from a response body or a stream of events. A subclass for each wire format reads its JSON."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import orjson

from sayso.core.json import Json, JsonObject, as_text, dumps, loads
from sayso.core.messages import Reply, ToolCall
from sayso.core.values import Usage
from sayso.models.assembly import AssemblyError, distinct_calls
from sayso.models.failures import RequestFailure, failure_in_reply
from sayso.models.overflow import Overflow
from sayso.models.parts import Part, opaque_of
from sayso.models.thoughts import ThoughtFilter, split_thoughts

TOKEN_LIMIT = "the token limit was reached"
FILTERED = "a content filter stopped it"
REFUSED = "the model refused"
LOST_CALL = "the provider announced a tool call and sent none"
_PARSE_ERRORS = (ValueError, TypeError, LookupError, AttributeError)
PART_BYTES = 16
"""The size counted for each part, even an empty one. Otherwise a stream of empty parts could fill the memory."""


class Reader(ABC):
    """Reads one reply."""

    wire_format: ClassVar[str]
    json_lines: ClassVar[bool] = False
    """Whether a stream has one event a line, in place of server-sent events."""
    needs_exact_integers: ClassVar[bool] = False
    """Whether events hold arguments as objects. If so, the faster orjson is not used: it rounds very long integers."""

    def __init__(self, on_text: Callable[[str], None] | None, max_bytes: int) -> None:
        self.on_text = on_text
        self.max_bytes = max_bytes
        self.parts: list[Part] = []
        self.usage = Usage()
        self.cut_off: str | None = None
        self.malformed: str | None = None
        """What was wrong with a call that the model or its server produced."""
        self.expects_call = False
        """The provider has said that the reply has a call."""
        self.model: str | None = None
        self.response_id: str | None = None
        self.streamed = False
        self.finished = False
        """The provider has said why the reply ended."""
        self.closed = False
        """No more events will come."""
        self.text_emitted = False
        """Some text has gone to `on_text`, so the request cannot be repeated."""
        self.size = 0
        """Bytes kept so far. A stream's envelopes, which are many times as large, do not count."""
        self._unemitted: list[str] = []
        self._thoughts = ThoughtFilter()

    @abstractmethod
    def read_body(self, body: JsonObject) -> None:
        """Read a whole reply."""

    @abstractmethod
    def read_event(self, event: JsonObject) -> None:
        """Read one event of a stream."""

    def finish_calls(self) -> None:
        """Complete the calls in `parts`, once the whole reply is read. Raises AssemblyError."""
        return

    def keep_thoughts(self, thoughts: str) -> None:
        """Keep the text that was in `<think>` tags, if the format can send it back."""
        return

    def identify(self, model: Json, response_id: Json) -> None:
        """Record which model answered, and the response's id."""
        if model and isinstance(model, str):
            self.model = model[:200]
        if response_id and isinstance(response_id, str):
            self.response_id = response_id[:200]

    def note_full_context(self) -> None:
        """Record that the reply ended because the context was full.

        If the prompt took most of the context, raise RequestFailure, so that a shorter prompt is tried.
        """
        self.cut_off = TOKEN_LIMIT
        if self.usage.input_tokens > self.usage.output_tokens:
            size = Overflow(limit=self.usage.total_tokens, used=self.usage.total_tokens)
            raise RequestFailure("had no room left in its context to finish the reply.", overflow=size)

    def add(self, part: Part, piece: Any = None) -> Part:
        """Begin a part, with an optional first piece."""
        self.size += PART_BYTES + len(part.id + part.name) + (len(dumps(part.fields)) if part.fields else 0)
        self.parts.append(part)
        self.extend(part, piece)
        return part

    def extend(self, part: Part, piece: Any) -> None:
        """Add a piece to a part. Arguments may come as text or as an object."""
        if piece is None or piece == "":
            return
        text = as_text(piece) if part.kind == "call" else piece
        self.size += len(text.encode())
        if part.kind == "text":
            if not (text := self._thoughts.feed(text)):
                return
            self._unemitted.append(text)
        part.pieces.append(text)

    def add_text(self, text: str | None) -> None:
        """Add text to the last part if that part is text, and otherwise begin a text part."""
        if self.parts and (last := self.parts[-1]).kind == "text":
            self.extend(last, text)
        elif text:
            self.add(Part("text"), text)

    def feed_body(self, body: bytes) -> None:
        """Read the bytes of a whole reply. Raises RequestFailure."""
        self._check_size(len(body))
        try:
            self.read_body(_unless_error(loads(body)))
        except _PARSE_ERRORS:
            raise RequestFailure(
                f"sent no {self.wire_format} reply. Check the address. It sent: {_text(body)}"
            ) from None
        self.finished = True
        self._emit_text()

    def feed_events(self, events: list[bytes], held: int) -> None:
        """Read the data of some events. `held` is how many bytes of the next event have arrived."""
        self.streamed = True
        decode = loads if self.needs_exact_integers else orjson.loads
        for data in events:
            if data == b"[DONE]":
                self.closed = True
            if self.closed:
                break
            try:
                self.read_event(_unless_error(decode(data)))
            except _PARSE_ERRORS:
                raise RequestFailure(
                    f"broke off its reply with a garbled event: {_text(data)}", retryable=True
                ) from None
            self._check_size(self.size)
            self._emit_text()
        self._check_size(held)

    def reply(self) -> Reply:
        """Return the reply. Raises RequestFailure if it is incomplete."""
        if not self.finished:
            raise RequestFailure("broke off its reply (the stream ended early).", retryable=True)
        text = self._answer()
        calls = self._calls()
        if self.malformed:
            return Reply(text, (), self.usage, self.malformed, None, True, self.model, self.response_id)
        opaque = opaque_of(self.parts, self.wire_format)
        return Reply(text, calls, self.usage, self.cut_off, opaque, False, self.model, self.response_id)

    def _answer(self) -> str:
        """Return the text without the model's thoughts."""
        texts = [part for part in self.parts if part.kind == "text"]
        if held := self._thoughts.flush():
            texts[-1].pieces.append(held)
            self._unemitted.append(held)
            self._emit_text()
        thoughts = self._thoughts.thoughts
        if texts and not thoughts:
            thoughts, answer = split_thoughts(texts[0].text)
            texts[0].pieces = [answer]
        if thoughts:
            self.keep_thoughts(thoughts)
        return "".join([part.text for part in texts])

    def _calls(self) -> tuple[ToolCall, ...]:
        """Return each call once. If the calls cannot be assembled, return none and mark the reply as malformed."""
        try:
            self.finish_calls()
            calls = [part for part in self.parts if part.kind == "call"]
            if calls and not self.cut_off:  # the calls of a reply that was cut off never run
                calls = distinct_calls(calls, streamed=self.streamed)
                for call in calls:
                    call.pieces = call.pieces or ["{}"]
                kept = set(calls)
                self.parts = [part for part in self.parts if part.kind != "call" or part in kept]
        except AssemblyError as error:
            if not self.cut_off:
                self.malformed = self.malformed or f"its tool calls could not be put together: {error}"
            return ()
        if self.expects_call and not calls and not self.cut_off:
            self.malformed = self.malformed or LOST_CALL
        return tuple([ToolCall(part.id, part.name, part.text) for part in calls])

    def _check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise RequestFailure(f"sent a reply of more than {self.max_bytes:,} bytes (the limit reply_bytes).")

    def _emit_text(self) -> None:
        """Pass new text to `on_text`. This is apart from parsing, so its exceptions are not taken for a bad reply."""
        if self.on_text is not None:
            for text in self._unemitted:
                self.text_emitted = True
                self.on_text(text)
        self._unemitted.clear()


def count(usage: Json, *names: str) -> int:
    """Return the sum of these token counts. Servers may leave any of them out."""
    return sum(int(usage.get(name) or 0) for name in names) if usage else 0


def _unless_error(value: JsonObject) -> JsonObject:
    if error := value.get("error"):
        raise failure_in_reply(error)
    return value


def _text(data: bytes) -> str:
    return data.decode(errors="replace") or "nothing"
