"""Telling a configured address when a call waits, signed as the Standard Webhooks specification says.

The state of each delivery is in the store. So deliveries survive a restart, are shared among processes, and stop when
the call is decided.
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
_AT_ONCE = 16

_log = logging.getLogger("sayso")


@dataclass(frozen=True)
class _Notice:
    """One wait of one call."""

    id: str
    call: Call
    at: int
    attempts: int


class Webhook:
    """Delivers each wait at least once."""

    def __init__(self, app_state: AppState) -> None:
        self._app_state, self._store = app_state, app_state.store

    async def run(self) -> None:
        """Looks for waiting calls until it is cancelled. The more there are, the less often it looks."""
        async with new_session() as session:
            while True:
                began, due = time.monotonic(), []
                try:
                    due = await asyncio.to_thread(self._store.read, partial(deliveries.due, limit=_AT_ONCE))
                    took = time.monotonic() - began
                    await asyncio.gather(*(self._deliver(session, each) for each in due))
                except Exception as error:  # nothing starts this loop again
                    _log.warning("The webhook cannot be sent. %s", error, exc_info=not isinstance(error, SaysoError))
                    due, took = [], 1
                await asyncio.sleep(0 if len(due) == _AT_ONCE else min(max(LOOK_EVERY, 20 * took), LONGEST_PAUSE))

    def _claim(self, due: DueCall, tx: Transaction) -> _Notice | None:
        if not deliveries.claim(tx, due, 3 * TIMEOUT):
            return None
        state = read_state(tx, run_id_of(due.id))
        call = state.calls[due.id]
        event = call.ended if call.status is CallStatus.UNKNOWN else call.asked if call.waits_for else None
        if event and not state.damaged and call.waits_for is not Wait.AGENT:
            notice_id = f"msg_{fingerprint(due.id, event.at, call.status)}"
            if attempts := deliveries.begin_attempt(tx, notice_id):
                return _Notice(notice_id, call.view(state.start.caller), event.at, attempts)
        deliveries.delay(tx, due)
        return None

    async def _deliver(self, session: aiohttp.ClientSession, due: DueCall) -> None:
        if (notice := await self._store.awrite(partial(self._claim, due), locks=[])) is None:
            return
        if fault := await self._send(session, notice):
            wait = RETRIES[min(notice.attempts, len(RETRIES)) - 1]
            _log.warning("The webhook for %s failed (%s). It is tried again in %g s.", due.id, fault, wait)
            await self._store.awrite(partial(deliveries.delay, call=due, seconds=wait), locks=[])
        else:
            await self._store.awrite(partial(deliveries.record_success, call=due, message_id=notice.id), locks=[])

    async def _send(self, session: aiohttp.ClientSession, notice: _Notice) -> str | None:
        """What went wrong, if anything. It never quotes the address, which may be a secret itself."""
        config, body, timestamp = self._app_state.config, self._body(notice), str(int(time.time()))
        try:
            reveal = (await self._app_state.runtime.catalog.config()).reveal
            headers = {
                "content-type": "application/json",
                "webhook-id": notice.id,
                "webhook-timestamp": timestamp,
                "webhook-signature": signature(reveal(config.webhook_secret or ""), notice.id, timestamp, body),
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

    def _body(self, notice: _Notice) -> bytes:
        call, origin = notice.call, self._app_state.config.origin
        shown = ("id", "run_id", "tool", "status", "waits_for", "summary", "reason", "agent", "user", "expires_at")
        data = {name: getattr(call, name) for name in shown} | {"url": origin and f"{origin}/approvals#{call.id}"}
        return dumps({"type": "call.waiting", "timestamp": moment(notice.at), "data": data}).encode()
