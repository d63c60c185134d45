"""Figures for a recent period. They come from the store's totals, so their cost does not grow with the worklog."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sayso.core.status import CallStatus
from sayso.core.values import moment, now
from sayso.runtime import Runtime
from sayso.services.principal import Principal
from sayso.store.repositories import period_totals
from sayso.store.repositories.countable import HOUR_MS, TOKENS
from sayso.store.repositories.period_totals import RAN as RAN
from sayso.store.repositories.period_totals import Latencies

Period = Literal["24h", "7d", "30d"]
_SPANS: dict[Period, tuple[int, int]] = {"24h": (24, 1), "7d": (28, 6), "30d": (30, 24)}
"""For each period, the number of buckets and the hours in a bucket."""
ERRORS = (CallStatus.FAILED, CallStatus.UNKNOWN)


@dataclass(frozen=True)
class Bucket:
    """The runs that started from `start` until before `end`."""

    start: datetime
    end: datetime
    calls: dict[str, int]
    """The number of calls by their present status."""
    tokens: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class ToolTotals:
    """`error_rate` and the latencies are over the calls that ran, and None if none did."""

    tool: str
    calls: int
    errors: int
    error_rate: float | None
    mean_latency_ms: float | None
    median_latency_ms: float | None
    p95_latency_ms: float | None

    @classmethod
    def of(cls, tool: str, calls: Counter[str], latencies: Latencies | None) -> "ToolTotals":
        ran, errors = (sum(calls[status] for status in statuses) for statuses in (RAN, ERRORS))
        return cls(
            tool=tool,
            calls=calls.total(),
            errors=errors,
            error_rate=errors / ran if ran else None,
            mean_latency_ms=latencies.mean if latencies else None,
            median_latency_ms=latencies.percentile(50) if latencies else None,
            p95_latency_ms=latencies.percentile(95) if latencies else None,
        )


@dataclass(frozen=True, kw_only=True)
class Overview:
    """Each count of calls is the length of `/calls` with that `since`, `until`, `tool` and `status`."""

    period: Period
    since: datetime
    until: datetime
    bucket_hours: int
    buckets: list[Bucket]
    calls: dict[str, int]
    tokens: dict[str, int]
    tools: list[ToolTotals]
    """Busiest first."""
    workers_alive: int | None = None
    """None on the embedded store, where the server advances runs itself."""


def get(runtime: Runtime, principal: Principal, period: Period) -> Overview:
    """Return calls by status and tokens over time, and each tool's latency and error rate."""
    principal.require_admin()
    count, hours = _SPANS[period]
    width = hours * HOUR_MS
    first = now() // width - count + 1
    with runtime.store.snapshot() as tx:
        totals = period_totals.read(tx, hours, first, count)
    by_bucket, by_tool = [Counter[str]() for _ in range(count)], defaultdict[str, Counter[str]](Counter)
    for (index, tool, status), calls in totals.calls.items():
        by_bucket[index][status] += calls
        by_tool[tool][status] += calls
    buckets = [
        Bucket(
            start=moment((first + index) * width),
            end=moment((first + index + 1) * width),
            calls=dict(by_bucket[index]),
            tokens={name: totals.tokens.get((index, name), 0) for name in TOKENS},
        )
        for index in range(count)
    ]
    tools = (ToolTotals.of(tool, calls, totals.latencies.get(tool)) for tool, calls in by_tool.items())
    return Overview(
        period=period,
        since=buckets[0].start,
        until=buckets[-1].end,
        bucket_hours=hours,
        buckets=buckets,
        calls=dict(sum(by_bucket, Counter[str]())),
        tokens={name: sum(bucket.tokens[name] for bucket in buckets) for name in TOKENS},
        tools=sorted(tools, key=lambda tool: (-tool.calls, tool.tool)),
    )
