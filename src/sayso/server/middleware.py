"""The checks that every request passes first. They are plain ASGI, since a framework would slow the gateway."""

import hmac
from functools import lru_cache, partial
from ipaddress import ip_address

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sayso.core.errors import Forbidden, SaysoError
from sayso.server.app_state import AppState
from sayso.server.config import host_name
from sayso.server.credentials import Credentials, Headers, bearer_in
from sayso.server.endpoints import PROTOCOLS, Endpoints
from sayso.server.refusals import as_json, refusal_for
from sayso.services import agents, sessions
from sayso.services.sessions import NotSignedIn

NO_TOKEN = "This needs a live token, sent as `Authorization: Bearer TOKEN`. `sayso tokens create` makes one."
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = [
    (b"content-security-policy", _CONTENT_SECURITY_POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class SecurityMiddleware:
    """Checks the host, the origin, the body's size and the credentials, then passes the request on."""

    def __init__(self, app_state: AppState, app: ASGIApp, endpoints: Endpoints, host: str | None = None) -> None:
        self.app_state, self.app, self._endpoints = app_state, app, endpoints
        config = app_state.config
        names = ("localhost", host, config.public_url, *config.allowed_hosts)
        self._answers_to = lru_cache(64)(partial(_is_own_host, {host_name(name) for name in names if name} - {""}))
        self._origin, self._max_body_bytes = config.origin, app_state.runtime.limits.request_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if scope["type"] == "lifespan" or scope["path"] == "/healthz":  # a load balancer's probe may name any host
            return await self.app(scope, receive, send)
        first, _, rest = scope["path"][1:].partition("/")
        headers: Headers = dict(scope["headers"])
        try:
            self._check_address(scope, headers)
            receive = await self._limit_body(headers, receive)
            if first in PROTOCOLS:
                handle = await self._endpoint(first, rest.partition("/")[0], headers)
            else:
                await self._identify(scope, headers, required=first in ("api", "metrics"))
                handle, send = self.app, partial(_send_with_headers, send, first == "static")
        except (SaysoError, HTTPException) as error:
            handle, send = as_json(refusal_for(error)), partial(_send_with_headers, send, False)
        return await handle(scope, receive, send)

    def _check_address(self, scope: Scope, headers: Headers) -> None:
        host = headers.get(b"host", b"").decode("latin-1").lower()
        if not self._answers_to(host):
            raise HTTPException(421, "The server does not answer to this name. Add it to [server] allowed_hosts.")
        if (origin := headers.get(b"origin")) is not None:
            own = (f"{scope['scheme']}://{host}", f"https://{host}", self._origin)
            if origin.decode("latin-1").lower() not in own:
                raise Forbidden("A page of another site may not call this server. Behind a proxy, set public_url.")
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            raise HTTPException(400, "An address cannot hold a NUL character.")

    async def _limit_body(self, headers: Headers, receive: Receive) -> Receive:
        """Refuse a body that is too large. One of unknown length is read first, so that nothing acts on its start."""
        size = int(headers.get(b"content-length", 0))
        if b"transfer-encoding" in headers:
            size, messages = 0, list[Message]()
            while size <= self._max_body_bytes and (not messages or messages[-1].get("more_body")):
                messages.append(await receive())
                size += len(messages[-1].get("body", b""))
            receive = partial(_receive_again, messages[::-1], receive)
        if size > self._max_body_bytes:
            raise HTTPException(413, f"A request's body has at most {self._max_body_bytes:,} bytes.")
        return receive

    async def _endpoint(self, protocol: str, agent_name: str, headers: Headers) -> ASGIApp:
        """Return the gateway or the A2A endpoint, for a request that has a token of this agent."""
        project = self.app_state.project
        principal = await sessions.principal_for_bearer(project.runtime, bearer_in(headers) or "")
        if principal is None:
            raise NotSignedIn(NO_TOKEN)
        agent = await agents.find_for_token(project, principal, agent_name)
        return partial((await self._endpoints.get(protocol)).handle, agent=agent, principal=principal)

    async def _identify(self, scope: Scope, headers: Headers, required: bool) -> None:
        """Note the request's principal in its scope. A change that comes with a cookie must have the CSRF token."""
        credentials = Credentials.from_headers(headers)
        cookie = credentials.cookie
        principal = scope["sayso.principal"] = await credentials.principal(self.app_state.runtime)
        if required and principal is None:
            raise NotSignedIn("You are signed out. Sign in again." if cookie and not credentials.bearer else NO_TOKEN)
        by_cookie = principal is not None and principal.token is None
        changes = scope["method"] not in ("GET", "HEAD") and scope["path"] not in ("/sign-in", "/setup")
        sent = headers.get(b"x-csrf-token", b"")
        if by_cookie and changes and not hmac.compare_digest(sent, credentials.csrf_token.encode()):
            raise Forbidden("This page is out of date, or the request did not come from it. Reload the page.")


def _is_own_host(names: set[str], host: str) -> bool:
    """Return whether a Host header names this server. DNS rebinding needs a name, so any IP address is safe."""
    if any(character in host for character in "/@\\?# "):
        return False
    try:
        return host_name(host) in names or bool(ip_address(host_name(host)))
    except ValueError:
        return False


async def _receive_again(messages: list[Message], receive: Receive) -> Message:
    return messages.pop() if messages else await receive()


async def _send_with_headers(send: Send, static: bool, message: Message) -> None:
    if message["type"] == "http.response.start":
        caching = (b"cache-control", b"no-cache" if static else b"no-store")
        message["headers"] = [*message.get("headers", ()), *_SECURITY_HEADERS, caching]
    await send(message)
