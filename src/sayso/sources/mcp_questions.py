"""MCP elicitation as Sayso's questions.

Since 2026-07-28 a server answers a call with its questions and is called again with the answers, so a question
outlives the process. Before that it asks in mid-call and blocks, so the call must be kept open: see `OpenCalls`.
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
from sayso.sources.link import Link

ROUNDS = 10


def question(asked: JsonObject, state: Json) -> Question:
    """What a person sees of an elicitation request. The answer `null` declines."""
    text = str(asked.get("message", ""))
    if asked.get("mode") == "url":
        text += f"\nOpen {asked.get('url')} and answer true when you are done."
        return Question(text, schema={"type": ["boolean", "null"]}, state=state)
    return Question(text, schema={**asked.get("requestedSchema", {}), "type": ["object", "null"]}, state=state)


def reply(asked: JsonObject, value: Json) -> JsonObject:
    """An answer as an elicitation result, with the form's defaults for what it leaves out."""
    if value is None or value is False:
        return {"action": "decline"}
    if not isinstance(value, dict):
        return {"action": "accept"}
    fields = asked.get("requestedSchema", {}).get("properties", {})
    defaults = {name: one["default"] for name, one in fields.items() if isinstance(one, dict) and "default" in one}
    return {"action": "accept", "content": defaults | value}


async def in_rounds(send: Callable[[JsonObject], Awaitable[JsonObject]], answer: Answer | None) -> JsonObject:
    """The result of a 2026-07-28 call. `send` adds its argument to the call's parameters.

    Several questions in one round are put one by one, and their answers are sent together.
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
class _Asked:
    request: JsonObject
    answer: asyncio.Future[Json]


@dataclass(eq=False)
class _Call:
    task: asyncio.Task[JsonObject] = field(init=False)
    news: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when it asks or ends."""
    questions: list[_Asked] = field(default_factory=list)


# A request that arrives on a call's own HTTP stream is handled in a copy of that call's context.
_reading: ContextVar[_Call | None] = ContextVar("reading", default=None)


class OpenCalls:
    """The handshake-era calls on one link. One that asks stays open until its answer comes, and is never resent."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._running: set[_Call] = set()
        self._parked: dict[str, tuple[_Call, _Asked, asyncio.TimerHandle]] = {}
        self._guessing = False

    def awaits(self, answer: Answer) -> bool:
        """Whether the call that this answers is one of these."""
        return answer.state.get("open") in self._parked

    async def start(self, send: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        """The result of a new call. Raises Question if the server asks first."""
        self._running.add(call := _Call())

        async def run() -> JsonObject:
            _reading.set(call)
            with self._link.in_use():
                return await send()

        call.task = self._link.spawn(run())
        call.task.add_done_callback(lambda _: self._running.discard(call))
        call.task.add_done_callback(lambda _: call.news.set())
        return await self._outcome(call)

    async def resume(self, answer: Answer) -> JsonObject:
        """Hands the answer to the open call, and goes on as `start` does."""
        if not self.awaits(answer):
            raise OutcomeUnknown("the connection on which it asked has closed, and the call cannot be taken up again")
        call, asked, expiry = self._parked.pop(answer.state["open"])
        expiry.cancel()
        if not asked.answer.done():  # else the server stopped waiting, and its result says what it did
            asked.answer.set_result(answer.value)
        return await self._outcome(call)

    async def elicit(self, context: ClientRequestContext, params: ElicitRequestParams) -> ElicitResult:
        """Answers the server's request, which takes as long as a person does."""
        call = _reading.get() or await self._asker()
        asked = _Asked(params.model_dump(by_alias=True, exclude_none=True), asyncio.get_running_loop().create_future())
        call.questions.append(asked)
        call.news.set()
        try:
            await asyncio.wait([asked.answer, call.task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            call.questions.remove(asked)
            asked.answer.cancel()
        return ElicitResult.model_validate(reply(asked.request, asked.answer.result()))

    async def _outcome(self, call: _Call) -> JsonObject:
        try:
            while not call.task.done():
                if asked := next((asked for asked in call.questions if not asked.answer.done()), None):
                    raise question(asked.request, {"open": self._park(call, asked)})
                call.news.clear()
                await call.news.wait()
        except asyncio.CancelledError:
            call.task.cancel()
            raise
        if call.task.cancelled():
            raise OutcomeUnknown("the connection was closed")
        return call.task.result()

    def _park(self, call: _Call, asked: _Asked) -> str:
        token = new_id("question")
        expiry = asyncio.get_running_loop().call_later(
            seconds(Limits.approval_wait), lambda: self._parked.pop(token)[0].task.cancel()
        )
        self._parked[token] = call, asked, expiry
        return token

    async def _asker(self) -> _Call:
        """The call behind a question that names none, as on stdio: the one that is left when the others have ended.

        A guess could show one user's question to another, so in doubt the server is refused.
        """
        suspects = {call.task: call for call in self._running if not call.questions}
        if not self._guessing:
            self._guessing = True
            try:
                while len(left := [task for task in suspects if not task.done()]) > 1:
                    await asyncio.wait(left, return_when=asyncio.FIRST_COMPLETED)
            finally:
                self._guessing = False
            if left and not any(task.cancelled() for task in suspects):
                return suspects[left[0]]
        raise MCPError(INVALID_REQUEST, "The client cannot tell which call this question belongs to. Try again.")
