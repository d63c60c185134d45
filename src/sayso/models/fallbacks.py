"""Other ways to the same effect, for a server that refuses or ignores part of a request."""

import re
from dataclasses import replace
from enum import StrEnum, auto
from typing import TypeAlias

from sayso.core.json import dumps, fingerprint
from sayso.core.messages import Message, Reply, Request, ToolMessage, ToolSpec, UserMessage
from sayso.models.images import images_in, without_images
from sayso.models.parts import as_first_sent, own_opaque


class Fallback(StrEnum):
    """What is done differently."""

    NARROW = auto()
    """Offer only the tools that may be called, in place of `none` or a named choice."""
    ASK = auto()
    """Ask for a call in words, in place of forcing one."""
    TWO_STEPS = auto()
    """Let the model call tools first, and ask for the output's format once it calls none."""
    NO_USAGE = auto()
    """Do not ask for a stream's token counts."""
    DESCRIBE = auto()
    """Put the output's schema in the instructions."""
    NO_IMAGES = auto()
    """Say that there were images, in place of sending them."""
    FRESH = auto()
    """Leave out the reasoning so far, which is bound to other tools or another history."""
    NO_REASONING = auto()
    """Never send reasoning back."""
    EMPTY_REASONING = auto()
    """Send an empty `reasoning_content` with each of the model's turns that has none, as DeepSeek wants."""
    SEPARATE = auto()
    """Put a turn of the model between a tool's result and a user's message, as Mistral wants."""
    SHORT_IDS = auto()
    """Send each call's id as nine letters and digits, as Mistral wants."""
    OTHER_LIMIT = auto()
    """Send `max_completion_tokens` in place of `max_tokens`, or the reverse."""
    INCLUDE = auto()
    """Ask for encrypted reasoning, without which a response that is not stored cannot be sent back."""
    NO_INCLUDE = auto()
    """Do not ask for it: the model does not reason."""


Detours: TypeAlias = frozenset[Fallback]

LLAMA_CPP = frozenset({Fallback.NARROW, Fallback.TWO_STEPS})
LASTING = frozenset(Fallback) - {Fallback.DESCRIBE, Fallback.FRESH}
"""These follow from the model, and are remembered. The others follow from one request's content."""
_UNKNOWN_FIELD = r"unsupported|not supported|not permitted|unrecognized|unknown"


def detour_for(request: Request, wire: str, refusal: str, taken: Detours) -> Fallback | None:
    """A detour not yet taken around what the server objected to."""
    messages = request.messages
    output = request.output is not None and "image" not in refusal.lower()  # an image has a MIME type too
    about_format = r"schema|response.?format|mime.?type|output_config|text\.format|grammar"
    chat, responses = wire == "chat", wire == "responses"
    kept = [opaque for each in messages if (opaque := own_opaque(each, wire))]
    refused_before = any("fresh" in opaque for opaque in kept)
    for detour, applies, words in (
        (Fallback.ASK, request.tool_choice not in ("auto", "none"), r"tool.?choice|function.?calling.?(mode|config)"),
        (Fallback.NO_USAGE, True, r"stream_options"),
        (Fallback.SEPARATE, chat, r"role .user. after role .tool|roles must alternate"),
        (Fallback.SHORT_IDS, chat, r"tool.?call.{0,12}id\b.*(length|too long|must be|pattern)"),
        (Fallback.OTHER_LIMIT, chat, rf"^(?=.*max_completion_tokens)(?=.*({_UNKNOWN_FIELD}))"),
        (Fallback.EMPTY_REASONING, chat, r"reasoning_content.*(passed back|missing)|missing.*reasoning_content"),
        (Fallback.NO_INCLUDE, responses, r"encrypted content is not supported"),
        (Fallback.INCLUDE, responses, r"not persisted"),
        (Fallback.NO_REASONING, chat and refused_before, rf"^(?=.*reasoning)(?=.*({_UNKNOWN_FIELD}))"),
        (Fallback.FRESH, kept, r"thinking|signature|reasoning|encrypted|not persisted"),
        (Fallback.TWO_STEPS, output and request.tools, rf"^(?=.*(tool|function))(?=.*({about_format}|json))"),
        (Fallback.DESCRIBE, output, about_format),
    ):
        if applies and detour not in taken and re.search(words, refusal, re.IGNORECASE | re.DOTALL):
            return detour
    return None


def instruction_for(request: Request, detours: Detours) -> str | None:
    """The words that stand in for a forced choice, if they are needed."""
    choice = request.tool_choice
    if Fallback.ASK not in detours or not request.tools or choice in ("auto", "none"):
        return None
    which = f"the tool {choice.name}" if isinstance(choice, ToolSpec) else "one of the tools"
    return f"Respond to this turn by calling {which}, not with text alone."


def rerouted(request: Request, wire: str, detours: Detours) -> Request:
    """The request as it is sent."""
    messages = as_first_sent(
        request.messages, wire, fresh=Fallback.FRESH in detours or Fallback.NO_REASONING in detours
    )
    if not detours:
        return request if messages is request.messages else replace(request, messages=messages)
    tools, choice, instructions, output = request.tools, request.tool_choice, request.instructions, request.output
    if Fallback.NARROW in detours:
        if isinstance(choice, ToolSpec):
            tools, choice = (choice,), "required"
        elif choice == "none":
            tools = ()
    if Fallback.NO_IMAGES in detours:
        messages = without_images(replace(request, messages=messages), images_in(request)).messages
    if Fallback.SHORT_IDS in detours:
        messages = [_with_short_ids(message) for message in messages]
    if asked := instruction_for(request, detours):
        messages, choice = [*messages, UserMessage(asked)], "auto"
    if Fallback.DESCRIBE in detours and output is not None:
        wanted = f"Give your final answer as JSON alone, with no code fence, that fits this schema: {dumps(output)}"
        instructions, output = f"{instructions}\n\n{wanted}".lstrip(), None
    return replace(
        request, messages=messages, tools=tools, tool_choice=choice, instructions=instructions, output=output
    )


def _with_short_ids(message: Message) -> Message:
    if "short ids" not in message.wire:
        if isinstance(message, ToolMessage):
            message.wire["short ids"] = replace(message, call_id=_short_id(message.call_id))
        elif isinstance(message, Reply) and message.calls:
            calls = tuple(replace(call, id=_short_id(call.id)) for call in message.calls)
            message.wire["short ids"] = replace(message, calls=calls)
    shortened: Message = message.wire.get("short ids", message)
    return shortened


def _short_id(call_id: str) -> str:
    return call_id if re.fullmatch(r"[A-Za-z0-9]{9}", call_id) else fingerprint(call_id)[:9]
