"""The gateway as an MCP server, for any transport and both eras of the protocol."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any, TypeAlias

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from sayso.core.errors import SaysoError, StoreError
from sayso.core.json import JsonObject
from sayso.core.results import Call
from sayso.runtime import Runtime, tracing
from sayso.server.gateway import questions, wire
from sayso.server.gateway.deduplication import Client
from sayso.server.gateway.dispatcher import CallDispatcher, Request

Context: TypeAlias = ServerRequestContext[Any, Any]
Ask: TypeAlias = Callable[[Call], Awaitable[object]]

INSTRUCTIONS = (
    "These tools are governed by Sayso. A call that is pending waits for a person: tell the user, and later call the "
    "tool again with exactly the same arguments to collect the outcome. Do not work around a refusal."
)
NO_STORE = "The gateway cannot use its worklog. Send the same request later: that never repeats a write."

_log = logging.getLogger("sayso")


class Service(ABC):
    """Lists and calls. A transport says whose request it is. `options` are the SDK server's."""

    def __init__(self, runtime: Runtime, **options: Any) -> None:
        self.runtime, self.dispatcher = runtime, CallDispatcher(runtime)
        self.server: Server[Any] = Server("sayso", version=version("sayso"), instructions=INSTRUCTIONS, **options)
        self.server.add_request_handler("tools/list", types.PaginatedRequestParams, self._list_tools)
        self.server.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        # The SDK's one middleware continues the client's trace. Until something records spans, it only costs time.
        [traced] = self.server.middleware
        self.server.middleware[0] = lambda ctx, call_next: (
            traced(ctx, call_next) if tracing.in_use() else call_next(ctx)
        )

    @abstractmethod
    def client(self, ctx: Context) -> Client:
        """Who sent the request."""

    def request(self, ctx: Context, params: types.CallToolRequestParams) -> Request:
        """The request as the desk takes it."""
        return Request(self.client(ctx), params.name, params.arguments or {})

    async def tools(self, client: Client, version: str) -> list[JsonObject]:
        """The client's list of tools, for its version of the protocol."""
        return [wire.tool(spec, governed, version) for spec, governed in await self.dispatcher.tools(client)]

    async def _list_tools(self, ctx: Context, params: types.PaginatedRequestParams) -> JsonObject:
        try:
            tools = await self.tools(self.client(ctx), ctx.protocol_version)
        except SaysoError as error:
            raise MCPError(types.INTERNAL_ERROR, self._told(error)) from None
        return {"tools": tools, "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}

    async def answer(self, request: Request, version: str, ask: Ask | None = None) -> JsonObject:
        """The result of a call. `ask` gives the user's reply to a question, or None if there is none yet."""
        try:
            while question := (outcome := await self.dispatcher.call(request)).question:
                reply = ask and await ask(question)
                if reply is None and version in MODERN_PROTOCOL_VERSIONS:
                    return questions.input_required(question)
                if not await questions.take_reply(self.runtime, question, reply, request.client.by):
                    break
                request = replace(request, toolbox=None)
        except SaysoError as error:
            return wire.failure(self._told(error))
        return wire.result(outcome, version)

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> JsonObject:
        if params.request_state is not None and not questions.is_state(params.request_state):
            raise MCPError(types.INVALID_PARAMS, "This requestState is not one that the server gave out.")
        request = replace(self.request(ctx, params), can_answer=partial(_can_ask, ctx))
        return await self.answer(request, ctx.protocol_version, partial(_ask, ctx, params))

    def _told(self, error: SaysoError) -> str:
        """What a client may know of an error. Where the store is, and why it fails, is for the operator."""
        text = str(self.runtime.store.secrets.scrub(str(error)))
        if isinstance(error, StoreError):
            _log.error("%s", text)
            return NO_STORE
        return text


def _can_ask(ctx: Context, question: Call) -> bool:
    offers = ctx.session.client_capabilities
    reachable = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS or ctx.session.can_send_request
    return reachable and offers is not None and questions.can_show(offers.model_dump(exclude_none=True), question)


async def _ask(ctx: Context, params: types.CallToolRequestParams, question: Call) -> object:
    """Since 2026-07-28 the reply comes with a repeated request. Before, the client is asked in mid-call."""
    if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
        return questions.reply_in(params, question)
    try:
        return await ctx.session.elicit_form(question.summary, questions.form_for(question) or {}, ctx.request_id)
    except MCPError:
        return None
