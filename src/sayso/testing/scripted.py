"""A model that says what it was told to."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from sayso.core.errors import ModelError
from sayso.core.json import dumps
from sayso.core.messages import Reply, Request, ToolCall, ToolMessage
from sayso.core.values import Usage

ScriptedReply: TypeAlias = (
    str | ToolCall | Sequence[ToolCall] | Reply | Exception | Callable[[Request], "ScriptedReply"]
)


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A model's request for a tool, by the name that it sees."""
    return ToolCall("", tool, dumps(arguments))


class ScriptedModel:
    """Gives its replies in order, one for each request, and keeps the requests in `requests`.

    A reply is text, a `call(...)`, a list of calls, an exception to raise, or a function from the request to one of
    those. Each reply counts ten tokens in and five out.
    """

    name = "scripted:test"

    def __init__(self, *turns: ScriptedReply) -> None:
        self.turns = list(turns)
        self.requests: list[Request] = []

    @property
    def results(self) -> list[str]:
        """The tool results that the latest request held, as the model read them."""
        return [message.text for message in self.requests[-1].messages if isinstance(message, ToolMessage)]

    async def reply(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        self.requests.append(replace(request, messages=list(request.messages)))
        if not self.turns:
            raise ModelError(f"The script has no reply left for request {len(self.requests)}.")
        reply = self.turns.pop(0)
        while callable(reply):
            reply = reply(request)
        if isinstance(reply, Exception):
            raise reply
        if not isinstance(reply, Reply):
            calls = () if isinstance(reply, str) else (reply,) if isinstance(reply, ToolCall) else tuple(reply)
            reply = Reply(reply if isinstance(reply, str) else "", calls, Usage(10, 5))
        if on_text:
            for chunk in re.findall(r"\S+\s*|\s+", reply.text):
                on_text(chunk)
        return reply
