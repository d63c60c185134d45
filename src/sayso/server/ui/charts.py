"""The geometry of bar charts, in percent, so that they fit any width and their text keeps its size."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from sayso.services.overview import Bucket, Overview

OUTCOMES = {
    "Succeeded": ("ok",),
    "Refused": ("denied", "blocked", "limited", "invalid"),
    "Rejected": ("rejected", "cancelled"),
    "Failed": ("failed", "unknown"),
    "Open": ("queued", "running", "pending"),
}
DIRECTIONS = {"Input": ("input_tokens",), "Output": ("output_tokens",)}
_GRID_LINES = 4


@dataclass(frozen=True)
class Segment:
    """One series' part of a column."""

    series: str
    value: int
    y: float
    height: float


@dataclass(frozen=True)
class Column:
    start: datetime
    end: datetime
    x: float
    segments: list[Segment]
    labelled: bool


@dataclass(frozen=True, kw_only=True)
class Chart:
    """Stacked columns. `lines` has each grid line's value and height, and `totals` each series' sum."""

    series: Mapping[str, Sequence[str]]
    """The statuses or counters that each series adds up, by the series' name."""
    columns: list[Column]
    width: float
    lines: list[tuple[int, float]]
    totals: dict[str, int]


def round_step(largest: int) -> int:
    """Return the smallest round distance between grid lines with which the chart fits the largest value."""
    least = max(1, math.ceil(largest / _GRID_LINES))
    scale = 10 ** (len(str(least)) - 1)
    return next(
        int(step) for each in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10) if least <= (step := each * scale) == int(step)
    )


def _stacked(
    overview: Overview, counts: Callable[[Bucket], Mapping[str, int]], series: Mapping[str, Sequence[str]]
) -> Chart:
    stacks = [
        {name: sum(counts(bucket).get(key, 0) for key in keys) for name, keys in series.items()}
        for bucket in overview.buckets
    ]
    step = round_step(max(sum(stack.values()) for stack in stacks))
    unit, slot, columns = 100 / (step * _GRID_LINES), 100 / len(stacks), []
    for index, (bucket, stack) in enumerate(zip(overview.buckets, stacks, strict=True)):
        segments, top = [], 100.0
        for name, value in stack.items():
            top -= value * unit
            if value:
                segments.append(Segment(name, value, round(top, 2), round(value * unit, 2)))
        x, labelled = round((index + 0.14) * slot, 2), index % (len(stacks) // 4) == 2
        columns.append(Column(bucket.start, bucket.end, x, segments, labelled))
    return Chart(
        series=series,
        columns=columns,
        width=round(0.72 * slot, 2),
        lines=[(step * line, 100 - 100 * line / _GRID_LINES) for line in range(_GRID_LINES + 1)],
        totals={name: sum(stack[name] for stack in stacks) for name in series},
    )


def calls_chart(overview: Overview) -> Chart:
    return _stacked(overview, lambda bucket: bucket.calls, OUTCOMES)


def tokens_chart(overview: Overview) -> Chart:
    return _stacked(overview, lambda bucket: bucket.tokens, DIRECTIONS)
