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
    """A change to a request that works around one limit of a server."""

    NARROW_TOOLS = auto()
    """Offer only the tools that may be called, in place of `none` or a named choice."""
    ASK_IN_WORDS = auto()
    """Ask for a call in words, in place of forcing one."""
    TWO_STEPS = auto()
    """Let the model call tools first, and ask for the output's format once it calls none."""
    NO_USAGE = auto()
    """Do not ask for a stream's token counts."""
    DESCRIBE_OUTPUT = auto()
    """Put the output's schema in the instructions."""
    NO_IMAGES = auto()
    """Say that there were images, in place of sending them."""
    DROP_EARLIER_REASONING = auto()
    """Leave out the reasoning so far, which is bound to other tools or another history."""
    NO_REASONING = auto()
    """Never send reasoning back."""
    EMPTY_REASONING = auto()
    """Send an empty `reasoning_content` with each assistant message that has none, as DeepSeek requires."""
    SEPARATE_ROLES = auto()
    """Put an assistant message between a tool's result and a user's message, as Mistral requires."""
    SHORT_IDS = auto()
    """Send each call's id as nine letters and digits, as Mistral wants."""
    SWAP_MAX_TOKENS = auto()
    """Send `max_completion_tokens` in place of `max_tokens`, or the reverse."""
    ENCRYPTED_REASONING = auto()
    """Ask for encrypted reasoning, without which a response that is not stored cannot be sent back."""
    NO_ENCRYPTED_REASONING = auto()
    """Do not ask for encrypted reasoning, because the model does not reason."""


Fallbacks: TypeAlias = frozenset[Fallback]

LLAMA_CPP_FALLBACKS = frozenset({Fallback.NARROW_TOOLS, Fallback.TWO_STEPS})
REMEMBERED_FALLBACKS = frozenset(Fallback) - {Fallback.DESCRIBE_OUTPUT, Fallback.DROP_EARLIER_REASONING}
"""The fallbacks that depend only on the model, and so are kept. The others depend on one request's content."""
_UNKNOWN_FIELD = r"unsupported|not supported|not permitted|unrecognized|unknown"


def fallback_for(request: Request, wire_format: str, refusal: str, taken: Fallbacks) -> Fallback | None:
    """Return a fallback, not yet taken, for what the server's refusal objects to. None if there is none."""
    messages = request.messages
    output = request.output is not None and "image" not in refusal.lower()  # an image has a MIME type too
    about_format = r"schema|response.?format|mime.?type|output_config|text\.format|grammar"
    chat, responses = wire_format == "chat", wire_format == "responses"
    kept = [opaque for each in messages if (opaque := own_opaque(each, wire_format))]
    refused_before = any("fresh" in opaque for opaque in kept)
    for fallback, applies, pattern in (
        (
            Fallback.ASK_IN_WORDS,
            request.tool_choice not in ("auto", "none"),
            r"tool.?choice|function.?calling.?(mode|config)",
        ),
        (Fallback.NO_USAGE, True, r"stream_options"),
        (Fallback.SEPARATE_ROLES, chat, r"role .user. after role .tool|roles must alternate"),
        (Fallback.SHORT_IDS, chat, r"tool.?call.{0,12}id\b.*(length|too long|must be|pattern)"),
        (Fallback.SWAP_MAX_TOKENS, chat, rf"^(?=.*max_completion_tokens)(?=.*({_UNKNOWN_FIELD}))"),
        (Fallback.EMPTY_REASONING, chat, r"reasoning_content.*(passed back|missing)|missing.*reasoning_content"),
        (Fallback.NO_ENCRYPTED_REASONING, responses, r"encrypted content is not supported"),
        (Fallback.ENCRYPTED_REASONING, responses, r"not persisted"),
        (Fallback.NO_REASONING, chat and refused_before, rf"^(?=.*reasoning)(?=.*({_UNKNOWN_FIELD}))"),
        (Fallback.DROP_EARLIER_REASONING, kept, r"thinking|signature|reasoning|encrypted|not persisted"),
        (Fallback.TWO_STEPS, output and request.tools, rf"^(?=.*(tool|function))(?=.*({about_format}|json))"),
        (Fallback.DESCRIBE_OUTPUT, output, about_format),
    ):
        if applies and fallback not in taken and re.search(pattern, refusal, re.IGNORECASE | re.DOTALL):
            return fallback
    return None


def instruction_for(request: Request, fallbacks: Fallbacks) -> str | None:
    """Return the instruction that replaces a forced tool choice, or None if no instruction is needed."""
    choice = request.tool_choice
    if Fallback.ASK_IN_WORDS not in fallbacks or not request.tools or choice in ("auto", "none"):
        return None
    which = f"the tool {choice.name}" if isinstance(choice, ToolSpec) else "one of the tools"
    return f"Respond to this turn by calling {which}, not with text alone."


def apply_fallbacks(request: Request, wire_format: str, fallbacks: Fallbacks) -> Request:
    """Return the request as it is sent under these fallbacks."""
    messages = as_first_sent(
        request.messages,
        wire_format,
        fresh=Fallback.DROP_EARLIER_REASONING in fallbacks or Fallback.NO_REASONING in fallbacks,
    )
    if not fallbacks:
        return request if messages is request.messages else replace(request, messages=messages)
    tools, choice, instructions, output = request.tools, request.tool_choice, request.instructions, request.output
    if Fallback.NARROW_TOOLS in fallbacks:
        if isinstance(choice, ToolSpec):
            tools, choice = (choice,), "required"
        elif choice == "none":
            tools = ()
    if Fallback.NO_IMAGES in fallbacks:
        messages = without_images(replace(request, messages=messages), images_in(request)).messages
    if Fallback.SHORT_IDS in fallbacks:
        messages = [_with_short_ids(message) for message in messages]
    if asked := instruction_for(request, fallbacks):
        messages, choice = [*messages, UserMessage(asked)], "auto"
    if Fallback.DESCRIBE_OUTPUT in fallbacks and output is not None:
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
