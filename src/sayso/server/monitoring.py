"""The health check, and Prometheus metrics. Each server reports the whole deployment, as the store has it."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from sayso.server.api.basics import Anyone, CurrentAppState
from sayso.services import metrics
from sayso.services.metrics import Metrics
from sayso.store.repositories import meta

router = APIRouter(include_in_schema=False)


@dataclass(frozen=True)
class _Collector:
    metrics: Metrics
    streams: int
    workers: int | None

    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily("sayso_calls", "Calls that came to an outcome.", labels=["tool", "status"])
        time = CounterMetricFamily("sayso_call_seconds", "Time that tools ran for.", labels=["tool", "status"])
        tokens = CounterMetricFamily("sayso_tokens", "Tokens that models counted.", labels=["agent", "direction"])
        waiting = GaugeMetricFamily("sayso_waiting_calls", "Calls that wait for someone.", labels=["status"])
        for labels, (count, milliseconds) in self.metrics.calls.items():
            calls.add_metric(labels, count)
            time.add_metric(labels, milliseconds / 1000)
        for labels, total in self.metrics.tokens.items():
            tokens.add_metric(labels, total)
        for status, count in self.metrics.waiting_calls.items():
            waiting.add_metric([status], count)
        yield from (calls, time, tokens, waiting)
        yield GaugeMetricFamily("sayso_running_runs", "Runs that are queued or under way.", self.metrics.running_runs)
        yield GaugeMetricFamily("sayso_event_streams", "Event streams that this process has open.", self.streams)
        if self.workers is not None:
            yield GaugeMetricFamily("sayso_workers_alive", "Workers with a recent heartbeat.", self.workers)


@router.get("/metrics")
async def get_metrics(app_state: CurrentAppState, principal: Anyone) -> Response:
    stored = await asyncio.to_thread(metrics.read, app_state.runtime, principal)
    collector = _Collector(stored, app_state.streams, await app_state.background.workers_alive())
    text = await asyncio.to_thread(generate_latest, collector)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.api_route("/healthz", methods=["GET", "HEAD"])
async def health(app_state: CurrentAppState) -> dict[str, str]:
    """Answer anyone with 200, or with 503 while the store cannot be read."""
    await app_state.store.aread(lambda tx: meta.read(tx, "format"))
    return {"status": "ok"}
