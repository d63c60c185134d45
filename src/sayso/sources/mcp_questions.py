"""MCP elicitation as Sayso's questions.

Since 2026-07-28, a server answers a call with its questions and is called again with the answers, so a question
survives a restart. An older server asks in the middle of the call and blocks, so `OpenCalls` keeps that call open.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from mcp import MCPError
from mcp.client.session import ClientRequestContext
from mcp.types import INVALID_REQUEST, ElicitRequestParams, ElicitResult

from sayso.core.errors import OutcomeUnknown, Question, RemoteError, ToolError
from sayso.core.json import Json, JsonObject
from sayso.core.limits import Limits
from sayso.core.values import Answer, new_id, seconds
from sayso.sources.connection import Connection

ROUNDS = 10


def question(asked: JsonObject, state: Json) -> Question:
    """Turns an elicitation request into a question for a person. The answer `null` declines."""
    text = str(asked.get("message", ""))
    if asked.get("mode") == "url":
        text += f"\nOpen {asked.get('url')} and answer true when you are done."
        return Question(text, schema={"type": ["boolean", "null"]}, state=state)
    return Question(text, schema={**asked.get("requestedSchema", {}), "type": ["object", "null"]}, state=state)


def reply(asked: JsonObject, value: Json) -> JsonObject:
    """Turns an answer into an elicitation result. The form's defaults fill in what the answer leaves out."""
    if value is None or value is False:
        return {"action": "decline"}
    if not isinstance(value, dict):
        return {"action": "accept"}
    fields = asked.get("requestedSchema", {}).get("properties", {})
    defaults = {name: one["default"] for name, one in fields.items() if isinstance(one, dict) and "default" in one}
    return {"action": "accept", "content": defaults | value}


async def in_rounds(send: Callable[[JsonObject], Awaitable[JsonObject]], answer: Answer | None) -> JsonObject:
    """Returns the result of a call to a modern server. `send` adds its argument to the call's parameters.

    If one round has several questions, they are asked one at a time and their answers are sent together.
    """
    more: JsonObject = {}
    if answer:
        [key, asked], *rest = answer.state["questions"]
        more = answer.state["more"]
        more = {**more, "inputResponses": {**more.get("inputResponses", {}), key: reply(asked, answer.value)}}
        if rest:
            raise question(rest[0][1], {"questions": rest, "more": more})
    for count in range(ROUNDS):
        try:
            result = await send(more)
        except (ToolError, MCPError) as error:
            if count:  # an earlier round did arrive
                raise RemoteError(str(error)) from None
            raise
        if result.get("resultType") != "input_required":
            return result
        more = {"requestState": result["requestState"]} if "requestState" in result else {}
        if questions := _questions(result.get("inputRequests") or {}):
            raise question(questions[0][1], {"questions": questions, "more": more})
        if not more:
            break
        await asyncio.sleep(0.05 * (count + 1))  # state alone means "call again in a moment"
    raise OutcomeUnknown("it says that it needs input, and does not say what")


def _questions(requests: Json) -> list[list[Json]]:
    if isinstance(requests, dict) and all(map(_is_elicitation, requests.values())):
        return [[key, request["params"]] for key, request in requests.items()]
    raise OutcomeUnknown("it asks for something other than a person's answer, which Sayso does not offer")


def _is_elicitation(request: Json) -> bool:
    match request:
        case {"method": "elicitation/create", "params": {"url": str()} | {"requestedSchema": {"properties": dict()}}}:
            return True
    return False


@dataclass(frozen=True)
class _Elicitation:
    request: JsonObject
    answer: asyncio.Future[Json]


@dataclass(eq=False)
class _OpenCall:
    task: asyncio.Task[JsonObject] = field(init=False)
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the call asks a question or ends."""
    questions: list[_Elicitation] = field(default_factory=list)


# A request that arrives on a call's own HTTP stream is handled in a copy of that call's context.
_reading: ContextVar[_OpenCall | None] = ContextVar("reading", default=None)


class OpenCalls:
    """The calls on one connection to an older server. A call that asks stays open, and is never sent again."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._running: set[_OpenCall] = set()
        self._suspended: dict[str, tuple[_OpenCall, _Elicitation, asyncio.TimerHandle]] = {}
        self._finding = False

    def awaits(self, answer: Answer) -> bool:
        """True if this answer belongs to one of these calls."""
        return answer.state.get("open") in self._suspended

    async def start(self, send: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        """Returns the result of a new call. Raises Question if the server asks one first."""
        self._running.add(call := _OpenCall())

        async def run() -> JsonObject:
            _reading.set(call)
            with self._connection.in_use():
                return await send()

        call.task = self._connection.spawn(run())
        call.task.add_done_callback(lambda _: self._running.discard(call))
        call.task.add_done_callback(lambda _: call.changed.set())
        return await self._outcome(call)

    async def resume(self, answer: Answer) -> JsonObject:
        """Gives the answer to the open call. Returns its result, or raises its next Question."""
        if not self.awaits(answer):
            raise OutcomeUnknown("the connection on which it asked has closed, and the call cannot be resumed")
        call, asked, expiry = self._suspended.pop(answer.state["open"])
        expiry.cancel()
        if not asked.answer.done():  # else the server stopped waiting, and its result says what it did
            asked.answer.set_result(answer.value)
        return await self._outcome(call)

    async def elicit(self, context: ClientRequestContext, params: ElicitRequestParams) -> ElicitResult:
        """Handles the server's elicitation request. It returns when a person has answered."""
        call = _reading.get() or await self._find_asking_call()
        asked = _Elicitation(
            params.model_dump(by_alias=True, exclude_none=True), asyncio.get_running_loop().create_future()
        )
        call.questions.append(asked)
        call.changed.set()
        try:
            await asyncio.wait([asked.answer, call.task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            call.questions.remove(asked)
            asked.answer.cancel()
        return ElicitResult.model_validate(reply(asked.request, asked.answer.result()))

    async def _outcome(self, call: _OpenCall) -> JsonObject:
        try:
            while not call.task.done():
                if asked := next((asked for asked in call.questions if not asked.answer.done()), None):
                    raise question(asked.request, {"open": self._suspend(call, asked)})
                call.changed.clear()
                await call.changed.wait()
        except asyncio.CancelledError:
            call.task.cancel()
            raise
        if call.task.cancelled():
            raise OutcomeUnknown("the connection was closed")
        return call.task.result()

    def _suspend(self, call: _OpenCall, asked: _Elicitation) -> str:
        token = new_id("question")
        expiry = asyncio.get_running_loop().call_later(
            seconds(Limits.approval_wait), lambda: self._suspended.pop(token)[0].task.cancel()
        )
        self._suspended[token] = call, asked, expiry
        return token

    async def _find_asking_call(self) -> _OpenCall:
        """Finds the call that a question belongs to when the transport does not say, as on stdio.

        It waits until only one call is left. A guess could show one user's question to another, so if the call cannot
        be identified, the server gets an error.
        """
        candidates = {call.task: call for call in self._running if not call.questions}
        if not self._finding:
            self._finding = True
            try:
                while len(left := [task for task in candidates if not task.done()]) > 1:
                    await asyncio.wait(left, return_when=asyncio.FIRST_COMPLETED)
            finally:
                self._finding = False
            if left and not any(task.cancelled() for task in candidates):
                return candidates[left[0]]
        raise MCPError(INVALID_REQUEST, "The client cannot tell which call this question belongs to. Try again.")
