"""`Idempotency-Key`: an action that is sent again is carried out once. Every route of the API gets this.

The first request claims the key in the store, and its response is kept for the repeats. A route that starts a run hands
the key to the runtime, which stores it with the run. Its repeats go through, and get the run as it is by then.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from fastapi import Request, Response

from sayso.core.errors import StoreError
from sayso.core.json import fingerprint, loads
from sayso.server.credentials import principal_of
from sayso.services import idempotency
from sayso.services.idempotency import StoredResponse

REPLAYED = "Idempotent-Replayed"


def never_replay(request: Request, refusal: str) -> None:
    """Keep this request's response out of the store, because it holds a secret. A repeat gets 409 with `refusal`."""
    request.scope["sayso.replay_refusal"] = refusal


async def answer_once(
    request: Request, handler: Callable[[Request], Awaitable[Response]], *, starts_run: bool
) -> Response:
    """Handle a request, or repeat the response that its principal got for this key, method and address."""
    principal = principal_of(request)
    if principal is None or not (key := request.headers.get("idempotency-key")):
        return await handler(request)
    runtime = request.app.state.app_state.runtime
    record = idempotency.record_for(runtime, principal, key, request.method, request.scope["path"])
    content = fingerprint(key, request.url.query, await _body_of(request))

    while not (is_first := await record.claim(content)) and not starts_run:
        if first := await record.first_response():
            return Response(first.body, first.status, {REPLAYED: "true"}, "application/json")
    try:
        response = await handler(request)
    except Exception as error:
        if is_first and not (starts_run and isinstance(error, StoreError)):  # then the run may have begun
            with suppress(StoreError):  # the route's own error says more
                await record.release()
        raise
    if not starts_run:
        stored = StoredResponse(response.status_code, bytes(response.body).decode())
        await record.finish(stored, refusal=request.scope.get("sayso.replay_refusal"))
    elif not is_first:
        response.headers[REPLAYED] = "true"
    return response


async def _body_of(request: Request) -> object:
    """Return the body as a JSON value if it is one, so that spacing and the order of keys do not count."""
    body = await request.body()
    try:
        return loads(body.decode("utf-8-sig"))
    except ValueError:
        return body.hex()
