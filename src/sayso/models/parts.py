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
    """Text, a call, or something that is only kept to be sent back. It grows while a reply is read."""

    kind: Literal["text", "call", "kept"]
    fields: JsonObject = field(default_factory=dict)
    """What goes back unchanged: all of a kept part, or what came with text or a call."""
    pieces: list[str] = field(default_factory=list)
    """Of the text, the arguments, or the kept field that `name` gives."""
    id: str = ""
    name: str = ""
    group: int | None = None
    """Shared by calls that may be copies of each other. Without it, those are the calls with one id and name."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def outline(self) -> JsonObject:
        """The part without its text or call."""
        fields = {**self.fields, self.name: self.text} if self.kind == "kept" and self.name else self.fields
        length = {"length": len(self.text)} if self.kind == "text" else {}
        return {"kind": self.kind, **length, **({"fields": fields} if fields else {})}


def opaque_of(parts: Sequence[Part], wire: str) -> JsonObject | None:
    """None if the text and the calls say it all."""
    if any(part.fields or part.kind == "kept" for part in parts):
        return {"format": wire, "parts": [part.outline() for part in parts]}
    return None


def own_opaque(message: Message, wire: str) -> JsonObject:
    """What this wire format kept with the message. Another's is of no use to it."""
    opaque = getattr(message, "opaque", None)
    return opaque if isinstance(opaque, dict) and opaque.get("format") == wire else {}


def parts_of(reply: Reply, wire: str) -> Iterator[tuple[str | ToolCall | None, JsonObject]]:
    """Text, calls and (as None) kept parts in their first order, each with its fields. Nothing for an empty turn."""
    if not (reply.text.strip() or reply.calls):
        return
    outline = own_opaque(reply, wire).get("parts", [])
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


def as_first_sent(messages: Sequence[Message], wire: str, *, fresh: bool) -> Sequence[Message]:
    """The history as the provider saw it when it signed its reasoning. With `fresh`, without any reasoning."""
    marked = [
        at
        for at, message in enumerate(messages)
        if type(message) is Reply
        and type(opaque := message.opaque) is dict
        and ("asked" in opaque or "fresh" in opaque)
        and own_opaque(message, wire)
    ]
    if not (marked or fresh):
        return messages
    starts = [len(messages)] if fresh else [at for at in marked if "fresh" in own_opaque(messages[at], wire)]
    start = max(starts, default=0)
    sent = [*map(_without_reasoning, messages[:start]), *messages[start:]]
    for at in reversed(marked):
        if asked := own_opaque(sent[at], wire).get("asked"):
            sent.insert(at, UserMessage(asked))
    return sent


def _without_reasoning(message: Message) -> Message:
    if type(message) is not Reply or message.opaque is None:
        return message
    bare: Reply = message.wire.get("bare") or message.wire.setdefault("bare", replace(message, opaque=None))
    return bare
