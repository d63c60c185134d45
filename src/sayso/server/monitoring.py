"""The health check and Prometheus metrics. Those come from the store, so each server reports the whole deployment."""

import asyncio
from collections.abc import Iterator
from dataclasses import astuple, dataclass

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from sayso.core.errors import Forbidden
from sayso.server.api.basics import Anyone, CurrentAppState
from sayso.server.app_state import AppState
from sayso.store.repositories import listings, meta, usage_stats
from sayso.store.repositories.countable import TOKENS

router = APIRouter(include_in_schema=False)


@dataclass(frozen=True)
class _Collector:
    app_state: AppState
    workers: int | None

    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily("sayso_calls", "Calls that came to an outcome.", labels=["tool", "status"])
        time = CounterMetricFamily("sayso_call_seconds", "Time that tools ran for.", labels=["tool", "status"])
        tokens = CounterMetricFamily("sayso_tokens", "Tokens that models counted.", labels=["agent", "direction"])
        waiting = GaugeMetricFamily("sayso_waiting_calls", "Calls that wait for someone.", labels=["status"])
        with self.app_state.store.snapshot() as tx:
            for usage in usage_stats.all_time(tx):
                name, measure, count, total = astuple(usage)
                if measure in TOKENS:
                    tokens.add_metric([name, measure.removesuffix("_tokens")], total)
                else:
                    calls.add_metric([name, measure], count)
                    time.add_metric([name, measure], total / 1000)
            for status in ("pending", "unknown"):
                waiting.add_metric([status], listings.count_waiting_calls(tx, status))
            running = listings.count_running_runs(tx)
        yield from (calls, time, tokens, waiting)
        yield GaugeMetricFamily("sayso_running_runs", "Runs that are queued or under way.", running)
        yield GaugeMetricFamily(
            "sayso_event_streams", "Event streams that this process has open.", self.app_state.streams
        )
        if self.workers is not None:
            yield GaugeMetricFamily("sayso_workers_alive", "Workers with a recent heartbeat.", self.workers)


@router.get("/metrics")
async def metrics(app_state: CurrentAppState, principal: Anyone) -> Response:
    if not (principal.admin or (principal.token and principal.token.scope == "metrics")):
        raise Forbidden("The metrics need an admin, or a token from `sayso tokens create NAME --metrics`.")
    text = await asyncio.to_thread(generate_latest, _Collector(app_state, await app_state.background.workers_alive()))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.api_route("/healthz", methods=["GET", "HEAD"])
async def health(app_state: CurrentAppState) -> dict[str, str]:
    """Open to all. It is 503 while the store cannot be read."""
    await app_state.store.aread(lambda tx: meta.read(tx, "format"))
    return {"status": "ok"}
