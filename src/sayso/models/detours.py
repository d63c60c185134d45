"""Other ways to the same effect, for a server that refuses or ignores part of a request."""

import re
from dataclasses import replace
from enum import StrEnum, auto
from typing import TypeAlias

from sayso.core.json import dumps
from sayso.core.messages import Message, Request, ToolMessage, ToolSpec, UserMessage
from sayso.models.parts import as_first_sent, own_opaque


class Detour(StrEnum):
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


Detours: TypeAlias = frozenset[Detour]

LLAMA_CPP = frozenset({Detour.NARROW, Detour.TWO_STEPS})
LASTING = frozenset({Detour.NARROW, Detour.ASK, Detour.TWO_STEPS, Detour.NO_USAGE})
"""These follow from the model, and are remembered. The others follow from one request's content."""


def detour_for(request: Request, wire: str, refusal: str, taken: Detours) -> Detour | None:
    """A detour not yet taken around what the server objected to."""
    messages, output = request.messages, request.output is not None
    about_format = r"schema|response.?format|mime.?type|output_config|text\.format|grammar"
    for detour, applies, words in (
        (Detour.ASK, request.tool_choice not in ("auto", "none"), r"tool.?choice|function.?calling.?(mode|config)"),
        (Detour.NO_USAGE, True, r"stream_options"),
        (Detour.FRESH, any(own_opaque(each, wire) for each in messages), r"thinking|signature|reasoning|encrypted"),
        (Detour.NO_IMAGES, any(getattr(each, "images", ()) for each in messages), r"image|multi-?modal|vision"),
        (Detour.TWO_STEPS, output and request.tools, rf"^(?=.*(tool|function))(?=.*({about_format}|json))"),
        (Detour.DESCRIBE, output, about_format),
    ):
        if applies and detour not in taken and re.search(words, refusal, re.IGNORECASE | re.DOTALL):
            return detour
    return None


def instruction_for(request: Request, detours: Detours) -> str | None:
    """The words that stand in for a forced choice, if they are needed."""
    choice = request.tool_choice
    if Detour.ASK not in detours or not request.tools or choice in ("auto", "none"):
        return None
    which = f"the tool {choice.name}" if isinstance(choice, ToolSpec) else "one of the tools"
    return f"Respond to this turn by calling {which}, not with text alone."


def rerouted(request: Request, wire: str, detours: Detours) -> Request:
    """The request as it is sent."""
    messages = as_first_sent(request.messages, wire, fresh=Detour.FRESH in detours)
    if not detours:
        return request if messages is request.messages else replace(request, messages=messages)
    tools, choice, instructions, output = request.tools, request.tool_choice, request.instructions, request.output
    if Detour.NARROW in detours:
        if isinstance(choice, ToolSpec):
            tools, choice = (choice,), "required"
        elif choice == "none":
            tools = ()
    if Detour.NO_IMAGES in detours:
        messages = [_without_images(message) for message in messages]
    if asked := instruction_for(request, detours):
        messages, choice = [*messages, UserMessage(asked)], "auto"
    if Detour.DESCRIBE in detours and output is not None:
        wanted = f"Give your final answer as JSON alone, with no code fence, that fits this schema: {dumps(output)}"
        instructions, output = f"{instructions}\n\n{wanted}".lstrip(), None
    return replace(
        request, messages=messages, tools=tools, tool_choice=choice, instructions=instructions, output=output
    )


def _without_images(message: Message) -> Message:
    if not isinstance(message, ToolMessage) or not message.images:
        return message
    note = f"[The result has {len(message.images)} image(s), which could not be shown to you.]"
    return replace(message, text=f"{message.text}\n{note}".lstrip(), images=())
