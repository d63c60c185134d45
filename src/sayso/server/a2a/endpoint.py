"""The A2A endpoint at `/a2a/AGENT`, with the agent's card below it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from json import JSONDecodeError
from typing import Self

from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils import errors
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, VERSION_HEADER
from google.protobuf.json_format import MessageToDict
from opentelemetry import context, propagate, trace
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from sayso.agent import Agent
from sayso.core.json import Json, JsonObject, fingerprint, loads
from sayso.project import Project
from sayso.server.a2a.agent_tasks import AgentTasks
from sayso.server.a2a.card import card_of
from sayso.server.a2a.handler import A2AHandler
from sayso.server.config import ServerConfig
from sayso.services.principal import Principal
from sayso.workers import Background

CARD_SECONDS = 300


class _StrictJsonRpcRequest(Request):
    async def json(self) -> Json:
        """Parse the body strictly. The SDK would accept NaN and lone surrogates, and then fail to write them."""
        try:
            return loads((await self.body()).decode("utf-8-sig"))
        except ValueError as error:
            raise JSONDecodeError(f"The body is not JSON ({error})", "", 0) from None


class A2AEndpoint:
    """Serves every agent of a project that has a model. `background` advances their runs."""

    def __init__(self, project: Project, background: Background) -> None:
        self._project, self._origin, self._background = project, ServerConfig.of(project).origin, background

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """There is nothing to close: every task is in the store."""

    async def handle(self, scope: Scope, receive: Receive, send: Send, *, agent: Agent, principal: Principal) -> None:
        """Answer an HTTP request from one of the agent's tokens."""
        request = _StrictJsonRpcRequest(scope, receive)
        with _in_trace(request.headers):
            response = await self._respond(request, agent, principal)
            await response(scope, receive, send)

    async def _respond(self, request: Request, agent: Agent, principal: Principal) -> Response:
        name = agent.name
        _, route, below = request.url.path.partition(f"/a2a/{name}")
        if agent.model is None:
            return _refusal(
                404, f"The agent {name!r} has no model, so it takes no tasks. Its tools are at /mcp/{name}."
            )
        if request.method == "GET" and below.rstrip("/") in ("", AGENT_CARD_WELL_KNOWN_PATH):
            origin = self._origin or f"{request.url.scheme}://{request.url.netloc}"
            return _cacheable(request, MessageToDict(card_of(agent, origin + route)))
        if below.rstrip("/"):
            return _refusal(404, f"A2A is JSON-RPC at {route}, with its card at {route}{AGENT_CARD_WELL_KNOWN_PATH}.")
        if request.method != "POST":
            return _refusal(405, "Send JSON-RPC with POST.", Allow="GET, POST")
        if refusal := await _unreadable(request):
            return refusal
        handler = A2AHandler(AgentTasks(self._project, principal, self._background), request)
        response: Response = await JsonRpcDispatcher(handler).handle_requests(request)
        return response


def _cacheable(request: Request, card: JsonObject) -> Response:
    """Return the card with an ETag. The card needs a token, so only the client's own cache may keep it."""
    tag = f'"{fingerprint(card)}"'
    headers = {"ETag": tag, "Cache-Control": f"private, max-age={CARD_SECONDS}"}
    known = {each.strip().removeprefix("W/") for each in request.headers.get("if-none-match", "").split(",")}
    return Response(None, 304, headers) if known & {tag, "*"} else JSONResponse(card, headers=headers)


async def _unreadable(request: Request) -> Response | None:
    """Return the error for a wrong content type or version, if any. The SDK would blame the JSON or the method."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind not in ("", "application/json", "application/a2a+json"):
        error = errors.ContentTypeNotSupportedError("Send the header `Content-Type: application/json`.")
        return JSONResponse(build_error_response(None, error))
    version = request.headers.get(VERSION_HEADER) or "0.3"
    if version.partition(".")[0] != "1":
        with suppress(JSONDecodeError):  # the SDK reports that, and whatever else is no request
            match await request.json():
                case {"id": int(request_id) | str(request_id)}:
                    text = f"This agent speaks A2A 1.0, not {version[:20]}. Send the header `{VERSION_HEADER}: 1.0`."
                    return JSONResponse(build_error_response(request_id, errors.VersionNotSupportedError(text)))
    return None


def _refusal(status: int, text: str, **headers: str) -> Response:
    return JSONResponse({"detail": text}, status, headers)


@contextmanager
def _in_trace(headers: Mapping[str, str]) -> Iterator[None]:
    """Continue the client's trace, unless the server's own instrumentation already has."""
    traced = trace.get_current_span().get_span_context().is_valid
    attached = context.attach(context.get_current() if traced else propagate.extract(headers))
    try:
        yield
    finally:
        context.detach(attached)
