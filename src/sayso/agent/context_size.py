"""Measuring a request, and learning the largest that a model accepts. Sizes are bytes, so no tokenizer is needed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sayso.core.errors import ContextTooLong
from sayso.core.json import dumps
from sayso.core.messages import Message, Reply, Request, ToolMessage, ToolSpec
from sayso.store import Transaction
from sayso.store.repositories.cache import Namespace

PER_MESSAGE = 40
PER_IMAGE = 4000
"""An image costs about as many tokens as this much text."""
BYTES_PER_TOKEN = 4
TTL_SECONDS = 7 * 86400
"""After this long a size is learnt again, as the model or its server may accept more by then."""
_TOO_MANY_BYTES = r"\b413\b|bytes|too.large"


@dataclass(frozen=True)
class ContextSize:
    """The most text and the most image data that a request should hold. Each is None until a request is refused."""

    text: int | None = None
    images: int | None = None

    def after(self, error: ContextTooLong, text: int, images: int, fixed: int) -> "ContextSize":
        """Returns a size below that of a refused request, with room for the reply.

        `text` and `images` are the refused request's sizes. `fixed` is the part of its text that cannot be left out.
        """
        if images > text and not error.limit and re.search(_TOO_MANY_BYTES, str(error)):
            return replace(self, images=images * 2 // 3)
        guess = fixed + (text - fixed) * 3 // 4
        if error.limit:
            estimate = text * error.limit // error.used if error.used else error.limit * BYTES_PER_TOKEN
            for_reply = min(estimate // 5, max(estimate - fixed, 0) // 2)  # long instructions leave little to share
            guess = min(guess, estimate - for_reply)
        return replace(self, text=guess)


_SIZES = Namespace("context size", lambda fields: ContextSize(**fields))


def read(tx: Transaction, model: str) -> ContextSize:
    return _SIZES.get(tx, model) or ContextSize()


def write(tx: Transaction, model: str, size: ContextSize) -> None:
    _SIZES.put(tx, model, size, TTL_SECONDS)


def of_text(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def of_messages(messages: Sequence[Message]) -> int:
    size = 0
    for message in messages:
        size += PER_MESSAGE + of_text(message.text)
        if isinstance(message, ToolMessage):
            size += PER_IMAGE * len(message.images)
        elif isinstance(message, Reply):
            size += 0 if message.opaque is None else len(dumps(message.opaque))
            for call in message.calls:
                size += PER_MESSAGE + len(call.name) + of_text(call.arguments)
    return size


def of_images(messages: Sequence[Message]) -> int:
    return sum(len(image.data) for each in messages if isinstance(each, ToolMessage) for image in each.images)


def of_preamble(request: Request) -> int:
    """Returns the size of a request without its messages."""
    return of_text(request.instructions) + len(dumps(request.output)) + sum(map(of_tool, request.tools))


def of_tool(spec: ToolSpec) -> int:
    if "size" not in spec.wire:
        spec.wire["size"] = PER_MESSAGE + of_text(spec.name + spec.description + dumps(spec.schema))
    return int(spec.wire["size"])
