"""A reply as its provider ordered it, and how that order is kept in `Reply.opaque`.

{"format": "anthropic",
 "parts": [{"kind": "kept", "fields": {...}}, {"kind": "text", "length": 12}, {"kind": "call"}],
 "asked": "...",    an instruction that was added to the request, and that the reasoning is bound to
 "fresh": true}     the request left out all earlier reasoning, so later ones must too
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from sayso.core.json import JsonObject
from sayso.core.messages import Message, Reply, ToolCall, UserMessage


@dataclass(slots=True, eq=False)
class Part:
    """A piece of a reply: text, a call, or data such as reasoning that is only kept to be sent back."""

    kind: Literal["text", "call", "kept"]
    fields: JsonObject = field(default_factory=dict)
    """The fields that are sent back unchanged: all of a kept part, or those that came with text or a call."""
    pieces: list[str] = field(default_factory=list)
    """The chunks so far of the text, of the arguments, or of the kept field that `name` names."""
    id: str = ""
    name: str = ""
    group: int | None = None
    """Equal for calls that may be copies of each other. If None, calls with the same id and name form a group."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def outline(self) -> JsonObject:
        """Return the part as `Reply.opaque` stores it, without its text or call."""
        fields = {**self.fields, self.name: self.text} if self.kind == "kept" and self.name else self.fields
        length = {"length": len(self.text)} if self.kind == "text" else {}
        return {"kind": self.kind, **length, **({"fields": fields} if fields else {})}


def opaque_of(parts: Sequence[Part], wire_format: str) -> JsonObject | None:
    """Return the value of `Reply.opaque`, or None if the text and the calls are all there is."""
    if any(part.fields or part.kind == "kept" for part in parts):
        return {"format": wire_format, "parts": [part.outline() for part in parts]}
    return None


def own_opaque(message: Message, wire_format: str) -> JsonObject:
    """Return what this wire format kept with the message. Data that another format kept is ignored."""
    opaque = getattr(message, "opaque", None)
    return opaque if isinstance(opaque, dict) and opaque.get("format") == wire_format else {}


def parts_of(reply: Reply, wire_format: str) -> Iterator[tuple[str | ToolCall | None, JsonObject]]:
    """Yield text, calls and (as None) kept parts in their original order, each with its fields. Nothing if empty."""
    if not (reply.text.strip() or reply.calls):
        return
    outline = own_opaque(reply, wire_format).get("parts", [])
    lengths = [part["length"] for part in outline if part["kind"] == "text"]
    intact = sum(lengths) == len(reply.text)  # a shield may have changed it
    text, calls = reply.text, iter(reply.calls)
    for part in outline:
        fields = part.get("fields", {})
        if part["kind"] == "kept":
            yield None, fields
        elif part["kind"] == "text":
            end = part["length"] if intact else len(text)
            yield text[:end], fields
            text = text[end:]
        elif call := next(calls, None):
            yield call, fields
    if text:
        yield text, {}
    for call in calls:
        yield call, {}


def as_first_sent(messages: Sequence[Message], wire_format: str, *, fresh: bool) -> Sequence[Message]:
    """Return the history as the provider saw it when it signed its reasoning. With `fresh`, drop all reasoning."""
    altered = [
        at
        for at, message in enumerate(messages)
        if type(message) is Reply
        and type(opaque := message.opaque) is dict
        and ("asked" in opaque or "fresh" in opaque)
        and own_opaque(message, wire_format)
    ]
    if not (altered or fresh):
        return messages
    starts = [len(messages)] if fresh else [at for at in altered if "fresh" in own_opaque(messages[at], wire_format)]
    start = max(starts, default=0)
    sent = [*map(_without_reasoning, messages[:start]), *messages[start:]]
    for at in reversed(altered):
        if asked := own_opaque(sent[at], wire_format).get("asked"):
            sent.insert(at, UserMessage(asked))
    return sent


def _without_reasoning(message: Message) -> Message:
    if type(message) is not Reply or message.opaque is None:
        return message
    bare: Reply = message.wire.get("bare") or message.wire.setdefault("bare", replace(message, opaque=None))
    return bare
