"""The webhook: a request to a configured address whenever a call waits.

Requests are signed as the Standard Webhooks specification says. The state of each delivery is in the store, so
deliveries survive a restart, are shared among processes, and stop when the call is decided.
"""

import asyncio
import logging
import time
from dataclasses import dataclass
from functools import partial

import aiohttp

from sayso.core.errors import SaysoError
from sayso.core.json import dumps, fingerprint
from sayso.core.results import Call
from sayso.core.status import CallStatus, Wait
from sayso.core.values import moment, run_id_of
from sayso.net.addresses import proxy_for, split_address
from sayso.net.client import cause_of, new_session
from sayso.server.app_state import AppState
from sayso.server.webhook_signing import signature
from sayso.store import Transaction
from sayso.store.repositories import deliveries
from sayso.store.repositories.damage import read_state
from sayso.store.repositories.deliveries import DueCall

TIMEOUT = 10.0
LOOK_EVERY = 0.5
LONGEST_PAUSE = 20
RETRIES = (5, 30, 120, 600, 3600)
"""Seconds before each further attempt. The last repeats for as long as the call waits."""
_BATCH_SIZE = 16

_log = logging.getLogger("sayso")


@dataclass(frozen=True)
class _DeliveryAttempt:
    """An attempt to deliver the message about one wait of one call."""

    id: str
    call: Call
    at: int
    attempts: int


class Webhook:
    """Delivers a message about each wait at least once."""

    def __init__(self, app_state: AppState) -> None:
        self._app_state, self._store = app_state, app_state.store

    async def run(self) -> None:
        """Look for waiting calls until cancelled. The longer a look takes, the less often it is repeated."""
        async with new_session() as session:
            while True:
                began, due = time.monotonic(), []
                try:
                    due = await asyncio.to_thread(self._store.read, partial(deliveries.due, limit=_BATCH_SIZE))
                    took = time.monotonic() - began
                    await asyncio.gather(*(self._deliver(session, each) for each in due))
                except Exception as error:  # nothing starts this loop again
                    _log.warning("The webhook cannot be sent. %s", error, exc_info=not isinstance(error, SaysoError))
                    due, took = [], 1
                await asyncio.sleep(0 if len(due) == _BATCH_SIZE else min(max(LOOK_EVERY, 20 * took), LONGEST_PAUSE))

    def _claim(self, due: DueCall, tx: Transaction) -> _DeliveryAttempt | None:
        """Begin an attempt. Returns None if another process has, or if there is nothing to deliver about the call."""
        if not deliveries.claim(tx, due, 3 * TIMEOUT):
            return None
        state = read_state(tx, run_id_of(due.id))
        call = state.calls[due.id]
        event = call.ended if call.status is CallStatus.UNKNOWN else call.wait if call.waits_for else None
        if event and not state.damaged and call.waits_for is not Wait.AGENT:
            message_id = f"msg_{fingerprint(due.id, event.at, call.status)}"
            if attempts := deliveries.begin_attempt(tx, message_id):
                return _DeliveryAttempt(message_id, call.view(state.start.caller), event.at, attempts)
        deliveries.delay(tx, due)
        return None

    async def _deliver(self, session: aiohttp.ClientSession, due: DueCall) -> None:
        if (delivery := await self._store.awrite(partial(self._claim, due), locks=[])) is None:
            return
        if fault := await self._send(session, delivery):
            wait = RETRIES[min(delivery.attempts, len(RETRIES)) - 1]
            _log.warning("The webhook for %s failed (%s). It is tried again in %g s.", due.id, fault, wait)
            await self._store.awrite(partial(deliveries.delay, call=due, seconds=wait), locks=[])
        else:
            await self._store.awrite(partial(deliveries.record_success, call=due, message_id=delivery.id), locks=[])

    async def _send(self, session: aiohttp.ClientSession, delivery: _DeliveryAttempt) -> str | None:
        """Send the request, and return what went wrong, if anything. That never quotes the URL, which may be secret."""
        config, body, timestamp = self._app_state.config, self._body(delivery), str(int(time.time()))
        try:
            stored = (await self._app_state.runtime.catalog.config()).values
            await stored.preload([config.webhook_secret, config.webhook_url])
            reveal = stored.reveal
            headers = {
                "content-type": "application/json",
                "webhook-id": delivery.id,
                "webhook-timestamp": timestamp,
                "webhook-signature": signature(reveal(config.webhook_secret or ""), delivery.id, timestamp, body),
            }
            url = reveal(config.webhook_url or "")
            proxy = proxy_for(split_address(url, "webhook_url"))
            request = partial(session.post, url, proxy=proxy.geturl() if proxy else None, allow_redirects=False)
            async with asyncio.timeout(TIMEOUT), request(data=body, headers=headers) as response:
                return None if 200 <= response.status < 300 else f"status {response.status}"
        except SaysoError as error:
            return str(error)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            return cause_of(error)

    def _body(self, delivery: _DeliveryAttempt) -> bytes:
        call, origin = delivery.call, self._app_state.config.origin
        shown = ("id", "run_id", "tool", "status", "waits_for", "summary", "reason", "agent", "user", "expires_at")
        data = {name: getattr(call, name) for name in shown} | {"url": origin and f"{origin}/approvals#{call.id}"}
        return dumps({"type": "call.waiting", "timestamp": moment(delivery.at), "data": data}).encode()
