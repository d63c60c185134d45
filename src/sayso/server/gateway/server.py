"""The gateway as an MCP server, for any transport and any version of the protocol."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import replace
from importlib.metadata import version
from typing import Any, TypeAlias

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from sayso.core.errors import SaysoError, StoreError
from sayso.core.json import JsonObject
from sayso.core.results import Call
from sayso.project import Project
from sayso.runtime import tracing
from sayso.server.gateway import questions, wire
from sayso.server.gateway.spans import request_span
from sayso.services.gateway.client import GatewayClient
from sayso.services.gateway.dispatcher import CallDispatcher, GatewayRequest

SdkContext: TypeAlias = ServerRequestContext[Any, Any]
AskUser: TypeAlias = Callable[[Call], Awaitable[object]]

INSTRUCTIONS = (
    "These tools are governed by Sayso. A call that is pending waits for a person: tell the user, and later call the "
    "tool again with exactly the same arguments to collect the outcome. Do not work around a refusal."
)
NO_STORE = "The gateway cannot use its worklog. Send the same request later: that never repeats a write."

_log = logging.getLogger("sayso")


class GatewayServer(ABC):
    """Lists and calls tools. A subclass is a transport, and hands each `tools/call` to `call_tool`.

    The SDK's server, made with `options`, answers all other methods.
    """

    def __init__(self, project: Project, **options: Any) -> None:
        self.project, self.dispatcher = project, CallDispatcher(project.runtime)
        self.sdk: Server[Any] = Server("sayso", version=version("sayso"), instructions=INSTRUCTIONS, **options)
        self.sdk.add_request_handler("tools/list", types.PaginatedRequestParams, self._list_tools)
        # The SDK's one middleware makes a span for each request. Until something records spans, that only costs time.
        [with_span] = self.sdk.middleware
        self.sdk.middleware[0] = lambda ctx, call_next: (
            with_span(ctx, call_next) if tracing.in_use() and ctx.method != "tools/call" else call_next(ctx)
        )

    @abstractmethod
    def client_of(self, ctx: SdkContext) -> GatewayClient:
        """Return who sent a request that the SDK's server is handling."""

    async def tools(self, client: GatewayClient, version: str) -> list[JsonObject]:
        """Return the client's list of tools, for its version of the protocol."""
        return [wire.tool(spec, resolved, version) for spec, resolved in await self.dispatcher.tools(client)]

    async def _list_tools(self, ctx: SdkContext, params: types.PaginatedRequestParams) -> JsonObject:
        try:
            tools = await self.tools(self.client_of(ctx), ctx.protocol_version)
        except SaysoError as error:
            raise MCPError(types.INTERNAL_ERROR, self._public_message(error)) from None
        return {"tools": tools, "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}

    async def call_tool(
        self,
        request: GatewayRequest,
        params: types.CallToolRequestParams,
        version: str,
        request_id: object,
        ask_user: AskUser | None = None,
    ) -> JsonObject:
        """Return the result of a `tools/call`. Every call takes this path, on every transport. Raises MCPError.

        Before the version 2026-07-28, a tool's question is put to the client in mid-call, through `ask_user`. Since
        then, the client gets the question as a result, and repeats its request with the reply.
        """
        if params.request_state is not None and not questions.is_request_state(params.request_state):
            raise MCPError(types.INVALID_PARAMS, "This requestState is not one that the server gave out.")
        with request_span(params, version, request_id) as span:
            try:
                result = await self._dispatch(request, params, version, ask_user)
            except SaysoError as error:
                result = wire.failure(self._public_message(error))
            if span and result.get("isError"):
                tracing.note(span, {}, error="tool_error")
            return result

    async def _dispatch(
        self, request: GatewayRequest, params: types.CallToolRequestParams, version: str, ask_user: AskUser | None
    ) -> JsonObject:
        """Dispatch the request, and again after each answer to a question."""
        while question := (outcome := await self.dispatcher.call(request)).question:
            if version not in MODERN_PROTOCOL_VERSIONS:
                reply = await ask_user(question) if ask_user else None
            elif (reply := questions.reply_in(params, question)) is None:
                return questions.input_required(question)
            if not await questions.take_reply(self.project, request.client.principal, question, reply):
                break
            request = replace(request, toolbox=None)
        return wire.result(outcome, version)

    def _public_message(self, error: SaysoError) -> str:
        """Return what a client may know of an error. Where the store is, and why it fails, is for the operator."""
        text = str(self.project.runtime.store.secrets.scrub(str(error)))
        if isinstance(error, StoreError):
            _log.error("%s", text)
            return NO_STORE
        return text
