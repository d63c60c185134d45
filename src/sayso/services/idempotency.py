"""Idempotency keys: each belongs to one principal and one action, and remembers the action's response."""

import asyncio
import hmac
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from sayso.core.errors import Conflict
from sayso.core.json import JsonObject, fingerprint
from sayso.core.values import now
from sayso.runtime import Runtime
from sayso.services.principal import Principal
from sayso.store import Store, Transaction, locks
from sayso.store.repositories.user_cache import FORMAT_1_REQUESTS, REQUESTS, RESPONSES, IdempotentRequest, name_for
from sayso.store.repositories.user_cache import StoredResponse as StoredResponse

T = TypeVar("T")

KEY_SECONDS = 7 * 86400
RESPONSE_SECONDS = 86400
FIRST_REQUEST_WAIT_MS = 60_000
"""For how long after the first request's start a repeat waits for its response."""
_OTHER_BODY = "This Idempotency-Key was sent before, with another body. Give each action its own key."


@dataclass(frozen=True)
class IdempotencyRecord:
    """What the store keeps for one key. `record_for` makes one."""

    _store: Store
    _name: str

    async def claim(self, content: str) -> bool:
        """Bind the key to a request's content. Returns False if an equal request came first.

        Raises Conflict if the key came before with other content.
        """

        def write(tx: Transaction) -> bool:
            # The hash is keyed, because the content may hold a password.
            digest = hmac.digest(self._store.hash_key(tx), f"sayso request {content}".encode(), "sha256").hex()
            if (first := self._read(tx)) is None:
                REQUESTS.put(tx, self._name, IdempotentRequest(digest, now()), KEY_SECONDS)
            elif first.digest != digest:
                raise Conflict(_OTHER_BODY)
            return first is None

        return await self._write(write)

    async def release(self) -> None:
        """Free the key, after its request was refused."""
        await self._write(lambda tx: REQUESTS.delete(tx, self._name))

    async def finish(self, response: StoredResponse, refusal: str | None) -> None:
        """Keep the response for repeats. With a `refusal`, keep that instead, and repeats raise it as a Conflict."""

        def write(tx: Transaction) -> None:
            if (first := self._read(tx)) is None:
                return  # the request removed its own user
            finished = replace(first, refusal=refusal or "This was done before. Its answer is no longer kept.")
            REQUESTS.put(tx, self._name, finished, KEY_SECONDS)
            if not refusal:
                RESPONSES.put(tx, self._store.key(tx), self._name, response, RESPONSE_SECONDS)

        await self._write(write)

    async def first_response(self) -> StoredResponse | None:
        """Wait for the first request's response. Returns None if that request was refused, which frees the key."""
        store = self._store
        while (first := await store.aread(self._read)) and first.refusal is None:
            if abs(now() - first.at) > FIRST_REQUEST_WAIT_MS:
                raise Conflict("This was sent before and has not finished. Check whether it took effect.")
            await asyncio.sleep(0.1)
        if first is None:
            return None
        if (response := await store.aread(lambda tx: RESPONSES.get(tx, store.key(tx), self._name))) is None:
            raise Conflict(first.refusal)
        return response

    def _read(self, tx: Transaction) -> IdempotentRequest | None:
        return REQUESTS.get(tx, self._name)

    async def _write(self, work: Callable[[Transaction], T]) -> T:
        return await self._store.awrite(work, locks=[locks.named("idempotency key", self._name)])


def record_for(runtime: Runtime, principal: Principal, key: str, *action: str) -> IdempotencyRecord:
    """Return the record of the principal's key for an action. A user's sessions and tokens share their keys."""
    holder = principal.token.id if principal.token and not principal.user else principal.name
    return IdempotencyRecord(runtime.store, name_for(holder, *action, key))


async def require_same_as_before_upgrade(
    runtime: Runtime, principal: Principal, key: str, agent: str, body: JsonObject
) -> None:
    """Raise Conflict if the key started a run of this agent with another body, while the store had format 1."""
    name = fingerprint(agent, principal.agent_token.id if principal.agent_token else principal.name, key)
    if await runtime.store.aread(lambda tx: FORMAT_1_REQUESTS.get(tx, name)) not in (None, fingerprint(name, body)):
        raise Conflict(_OTHER_BODY)
