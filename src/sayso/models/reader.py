"""Building a Reply from a body or a stream of events. Each wire format says what its JSON means."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import orjson

from sayso.core.json import Json, JsonObject, as_text, dumps, loads
from sayso.core.messages import Reply, ToolCall
from sayso.core.values import Usage
from sayso.models.assembly import Unplaceable, distinct_calls
from sayso.models.failures import Failure, failure_in_reply
from sayso.models.overflow import Overflow
from sayso.models.parts import Part, opaque_of
from sayso.models.thoughts import ThoughtFilter, split_thoughts

TOKEN_LIMIT = "the token limit was reached"
FILTERED = "a content filter stopped it"
REFUSED = "the model refused"
LOST_CALL = "the provider announced a tool call and sent none"
_MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError)
PART_BYTES = 16
"""Even an empty part counts towards the limit, or a stream of them could fill the memory."""


class Reader(ABC):
    """Reads one reply."""

    wire: ClassVar[str]
    json_lines: ClassVar[bool] = False
    """Whether a stream has one event a line, in place of server-sent events."""
    has_numbers: ClassVar[bool] = False
    """Whether events hold arguments as objects. orjson is the faster parser, but rounds very long integers."""

    def __init__(self, on_text: Callable[[str], None] | None, max_bytes: int) -> None:
        self.on_text = on_text
        self.max_bytes = max_bytes
        self.parts: list[Part] = []
        self.usage = Usage()
        self.cut_off: str | None = None
        self.malformed: str | None = None
        """How the model or its server botched a call."""
        self.expects_call = False
        """The provider has said that the reply has a call."""
        self.model: str | None = None
        self.response_id: str | None = None
        self.streamed = False
        self.finished = False
        """The provider has said why the reply ended."""
        self.closed = False
        """No more events will come."""
        self.spoke = False
        """Text has been passed on, so the request cannot be repeated."""
        self.size = 0
        """Bytes kept so far. A stream's envelopes, which are many times as large, do not count."""
        self._unsaid: list[str] = []
        self._thoughts = ThoughtFilter()

    @abstractmethod
    def read_body(self, body: JsonObject) -> None:
        """Takes in a whole reply."""

    @abstractmethod
    def read_event(self, event: JsonObject) -> None:
        """Takes in one event of a stream."""

    def finish_calls(self) -> None:
        """Completes the calls in `parts`, once the whole reply is read. Raises Unplaceable."""
        return

    def keep_thoughts(self, thoughts: str) -> None:
        """Takes what the text held in `<think>` tags, if the format can send it back."""
        return

    def identify(self, model: Json, response_id: Json) -> None:
        """Notes which model answered, and the response's id."""
        if model and isinstance(model, str):
            self.model = model[:200]
        if response_id and isinstance(response_id, str):
            self.response_id = response_id[:200]

    def fill_context(self) -> None:
        """The reply ended because the context was full. If most of it is the prompt, a shorter one would do better."""
        self.cut_off = TOKEN_LIMIT
        if self.usage.input_tokens > self.usage.output_tokens:
            size = Overflow(limit=self.usage.total_tokens, used=self.usage.total_tokens)
            raise Failure("had no room left in its context to finish the reply.", overflow=size)

    def add(self, part: Part, piece: Any = None) -> Part:
        """Begins a part."""
        self.size += PART_BYTES + len(part.id + part.name) + (len(dumps(part.fields)) if part.fields else 0)
        self.parts.append(part)
        self.extend(part, piece)
        return part

    def extend(self, part: Part, piece: Any) -> None:
        """Adds to a part. Arguments may come as text or as an object."""
        if piece is None or piece == "":
            return
        text = as_text(piece) if part.kind == "call" else piece
        self.size += len(text.encode())
        if part.kind == "text":
            if not (text := self._thoughts.feed(text)):
                return
            self._unsaid.append(text)
        part.pieces.append(text)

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
        self.streamed = True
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
        text = self._answer()
        calls = self._calls()
        if self.malformed:
            return Reply(text, (), self.usage, self.malformed, None, True, self.model, self.response_id)
        opaque = opaque_of(self.parts, self.wire)
        return Reply(text, calls, self.usage, self.cut_off, opaque, False, self.model, self.response_id)

    def _answer(self) -> str:
        """The text without the model's thoughts."""
        texts = [part for part in self.parts if part.kind == "text"]
        if held := self._thoughts.flush():
            texts[-1].pieces.append(held)
            self._unsaid.append(held)
            self._pass_on()
        thoughts = self._thoughts.thoughts
        if texts and not thoughts:
            thoughts, answer = split_thoughts(texts[0].text)
            texts[0].pieces = [answer]
        if thoughts:
            self.keep_thoughts(thoughts)
        return "".join([part.text for part in texts])

    def _calls(self) -> tuple[ToolCall, ...]:
        """Each call once. If a piece has no sure place there are none, and the reply is malformed."""
        try:
            self.finish_calls()
            calls = [part for part in self.parts if part.kind == "call"]
            if calls and not self.cut_off:  # those of a reply that was cut off never run
                calls = distinct_calls(calls, streamed=self.streamed)
                for call in calls:
                    call.pieces = call.pieces or ["{}"]
                kept = set(calls)
                self.parts = [part for part in self.parts if part.kind != "call" or part in kept]
        except Unplaceable as error:
            if not self.cut_off:
                self.malformed = self.malformed or f"its tool calls could not be put together: {error}"
            return ()
        if self.expects_call and not calls and not self.cut_off:
            self.malformed = self.malformed or LOST_CALL
        return tuple([ToolCall(part.id, part.name, part.text) for part in calls])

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
