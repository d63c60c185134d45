"""`Idempotency-Key`: an action that is sent again is carried out once. Every route of the API gets this.

The first request claims the key in the store, and its answer is kept for the repeats. A route that starts a run hands
the key to the runtime, which stores it with the run. Its repeats go through, and get the run as it is by then.
"""

import asyncio
import hmac
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from fastapi import Request, Response

from sayso.core.errors import Conflict, StoreError
from sayso.core.json import fingerprint, loads
from sayso.core.values import now
from sayso.server.credentials import principal_of
from sayso.store import Store, Transaction, locks
from sayso.store.repositories.user_cache import REQUESTS, RESPONSES, IdempotentRequest, StoredResponse, name_for

KEY_SECONDS = 7 * 86400
ANSWER_SECONDS = 86400
FIRST_REQUEST_WAIT_MS = 60_000
"""How long after its start a repeat waits for the first request."""
REPLAYED = "Idempotent-Replayed"


def never_replay(request: Request, refusal: str) -> None:
    """Keeps this request's answer out of the store, because it holds a secret. A repeat gets 409 with `refusal`."""
    request.scope["sayso.replay_refusal"] = refusal


@dataclass(frozen=True)
class _Key:
    """One caller's key for one action."""

    store: Store
    name: str

    def read(self, tx: Transaction) -> IdempotentRequest | None:
        return REQUESTS.get(tx, self.name)

    def claim(self, tx: Transaction, content: str) -> bool:
        """Binds the key to a request's content. Returns False if an equal request came first."""
        # Keyed, because the body may hold a password.
        digest = hmac.digest(self.store.hash_key(tx), f"sayso request {content}".encode(), "sha256").hex()
        if (first := self.read(tx)) is None:
            REQUESTS.put(tx, self.name, IdempotentRequest(digest, now()), KEY_SECONDS)
        elif first.digest != digest:
            raise Conflict("This Idempotency-Key was sent before, with another body. Give each action its own key.")
        return first is None

    def release(self, tx: Transaction) -> None:
        REQUESTS.delete(tx, self.name)

    def finish(self, tx: Transaction, response: Response, refusal: str | None) -> None:
        if (first := self.read(tx)) is None:
            return  # the request removed its own caller
        finished = replace(first, refusal=refusal or "This was done before. Its answer is no longer kept.")
        REQUESTS.put(tx, self.name, finished, KEY_SECONDS)
        if not refusal:
            stored = StoredResponse(response.status_code, bytes(response.body).decode())
            RESPONSES.put(tx, self.store.key(tx), self.name, stored, ANSWER_SECONDS)

    async def first_answer(self) -> Response | None:
        """Waits for the first request's answer. None if that request was refused, which frees the key."""
        while (first := await self.store.aread(self.read)) and first.refusal is None:
            if abs(now() - first.at) > FIRST_REQUEST_WAIT_MS:
                raise Conflict("This was sent before and has not finished. Check whether it took effect.")
            await asyncio.sleep(0.1)
        if first is None:
            return None
        if (stored := await self.store.aread(lambda tx: RESPONSES.get(tx, self.store.key(tx), self.name))) is None:
            raise Conflict(first.refusal)
        return Response(stored.body, stored.status, {REPLAYED: "true"}, "application/json")


async def answer_once(
    request: Request, handler: Callable[[Request], Awaitable[Response]], *, starts_run: bool
) -> Response:
    """Answers a request, or repeats the answer that its caller got for this key, method and address."""
    principal = principal_of(request)
    if principal is None or not (sent_key := request.headers.get("idempotency-key")):
        return await handler(request)
    caller = principal.token.id if principal.token and not principal.user else principal.name
    store = principal.store
    key = _Key(store, name_for(caller, request.method, request.scope["path"], sent_key))
    content = fingerprint(sent_key, request.url.query, await _body_of(request))

    lock = [locks.named("idempotency key", key.name)]
    while not (is_first := await store.awrite(partial(key.claim, content=content), lock)) and not starts_run:
        if answer := await key.first_answer():
            return answer
    try:
        response = await handler(request)
    except Exception as error:
        if is_first and not (starts_run and isinstance(error, StoreError)):  # then the run may have begun
            with suppress(StoreError):  # the route's own error says more
                await store.awrite(key.release, lock)
        raise
    if not starts_run:
        refusal = request.scope.get("sayso.replay_refusal")
        await store.awrite(partial(key.finish, response=response, refusal=refusal), lock)
    elif not is_first:
        response.headers[REPLAYED] = "true"
    return response


async def _body_of(request: Request) -> object:
    """Spacing and the order of keys do not make another body."""
    body = await request.body()
    try:
        return loads(body.decode("utf-8-sig"))
    except ValueError:
        return body.hex()
