"""What has been going on, from the store's hourly totals: the cost does not grow with the worklog."""

import asyncio
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sayso.core.status import CallStatus
from sayso.core.values import moment, now
from sayso.server.api.basics import Admin, TheSite, api_router
from sayso.store import tallies
from sayso.store.tallies import HOUR_MS, TOKENS, Tally

router = api_router("overview")
Period = Literal["24h", "7d", "30d"]
_SPANS: dict[Period, tuple[int, int]] = {"24h": (24, 1), "7d": (28, 6), "30d": (30, 24)}
"""How many buckets a period has, and of how many hours."""
ERRORS = (CallStatus.FAILED, CallStatus.UNKNOWN)


@dataclass(frozen=True)
class Bucket:
    start: datetime
    calls: dict[str, int]
    """By status."""
    tokens: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class ToolTotals:
    """`error_rate` and `mean_latency_ms` are over the calls that ran, and None if none did."""

    tool: str
    calls: int
    errors: int
    error_rate: float | None
    mean_latency_ms: float | None

    @classmethod
    def of(cls, tool: str, found: list[Tally]) -> "ToolTotals":
        ran = [each for each in found if each.measure in (CallStatus.OK, *ERRORS)]
        count, errors = sum(each.count for each in ran), sum(each.count for each in ran if each.measure in ERRORS)
        return cls(
            tool=tool,
            calls=sum(each.count for each in found),
            errors=errors,
            error_rate=errors / count if count else None,
            mean_latency_ms=sum(each.total for each in ran) / count if count else None,
        )


@dataclass(frozen=True, kw_only=True)
class Overview:
    period: Period
    bucket_hours: int
    buckets: list[Bucket]
    calls: dict[str, int]
    tokens: dict[str, int]
    tools: list[ToolTotals]
    """Busiest first."""
    workers_alive: int | None
    """None on the embedded store, where the server advances runs itself."""


def _totals(found: list[Tally]) -> tuple[dict[str, int], dict[str, int]]:
    calls, tokens = Counter[str](), dict.fromkeys(TOKENS, 0)
    for each in found:
        if each.measure in TOKENS:
            tokens[each.measure] += round(each.total)
        else:
            calls[each.measure] += each.count
    return dict(calls), tokens


@router.get("/overview")
async def get_overview(site: TheSite, visitor: Admin, period: Period = "24h") -> Overview:
    """Calls by outcome and tokens over time, and each tool's latency and error rate."""
    count, hours = _SPANS[period]
    width = hours * HOUR_MS
    first = (now() // width - count + 1) * width

    def read() -> list[Tally]:
        with site.store.db.snapshot() as sql:
            return tallies.since(sql, first)

    found = await asyncio.to_thread(read)
    by_bucket, by_tool = defaultdict[int, list[Tally]](list), defaultdict[str, list[Tally]](list)
    for each in found:
        by_bucket[round(each.hour.timestamp() * 1000 - first) // width].append(each)
        if each.measure not in TOKENS:
            by_tool[each.name].append(each)
    calls, tokens = _totals(found)
    return Overview(
        period=period,
        bucket_hours=hours,
        buckets=[Bucket(moment(first + index * width), *_totals(by_bucket[index])) for index in range(count)],
        calls=calls,
        tokens=tokens,
        tools=sorted((ToolTotals.of(*each) for each in by_tool.items()), key=lambda tool: -tool.calls),
        workers_alive=await site.background.workers_alive(),
    )
