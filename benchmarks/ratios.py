"""How many times faster Sayso is than the fastest peer in the same run, as a table and a chart."""

from typing import Any, NamedTuple

PEERS = ("pydantic_ai", "openai_agents", "langgraph", "agno", "strands", "strands_default")
STORING = ("langgraph_sqlite", "langgraph_delta", "openai_agents_sqlite", "agno_sqlite", "strands_files")

# What is compared: scenario, result key, unit, the unit's multiplier, and against whom.
WORK = {
    "A step, 10 tools": ("step", "cpu_ms", "ms", 1, PEERS),
    "A step, against peers that store their runs": ("step", "cpu_ms", "ms", 1, STORING),
    "A step, 200 tools": ("tools200", "cpu_ms", "ms", 1, PEERS),
    "A step of a 200-step run": ("long", "cpu_ms", "ms", 1, PEERS),
    "500 concurrent runs": ("concurrent", "runs_per_s", "runs/s", 1, PEERS),
    "A streamed chunk": ("stream", "cpu_ms", "µs", 1000, PEERS),
    "Cold start to a finished run": ("cold", "cpu_ms", "ms", 1, PEERS),
}


class Ratio(NamedTuple):
    work: str
    ours: str
    theirs: str
    times: float


def ratios(rows: list[dict[str, Any]]) -> list[Ratio]:
    latest = {(row["subject"], row["scenario"]): row for row in rows}
    found = []
    for work, (scenario, key, unit, multiplier, peers) in WORK.items():
        ran = (name for name in ("sayso", *peers) if key in latest.get((name, scenario), ()))
        figures = {name: latest[name, scenario][key] * multiplier for name in ran}
        if (ours := figures.pop("sayso", None)) and figures:
            times = {name: ours / figure if unit == "runs/s" else figure / ours for name, figure in figures.items()}
            best = min(times, key=times.__getitem__)
            found.append(Ratio(work, f"{number(ours)} {unit}", f"{number(figures[best])} {unit} ({best})", times[best]))
    return found


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def table(found: list[Ratio]) -> str:
    lines = [f"| {each.work} | {each.ours} | {each.theirs} | {each.times:.1f} |" for each in found]
    return "\n".join(["| Work | Sayso | Fastest peer | Times faster |", "|---|---|---|---|", *lines])


def chart(found: list[Ratio]) -> str:
    """An SVG with a bar for each ratio, and a line where the fastest peer stands."""
    left, top, row = 300, 44, 32
    scale, height = 380 / max(each.times for each in found), top + row * len(found) + 30
    bars = [
        f'<text x="{left - 12}" y="{y + 16}" text-anchor="end">{each.work}</text>'
        f'<rect x="{left}" y="{y}" width="{each.times * scale:.0f}" height="22" rx="3" fill="#3b5bdb"/>'
        f'<text x="{left + each.times * scale + 8:.0f}" y="{y + 16}">{each.times:.1f}</text>'
        for y, each in zip(range(top, height, row), found, strict=False)
    ]
    peer = f"{left + scale:.0f}"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}"',
            '     font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            '<text x="16" y="26" font-size="15" font-weight="bold">Times faster than the fastest peer</text>',
            *bars,
            f'<path d="M{peer} {top - 4}V{height - 28}" stroke="#f08c00" stroke-width="2"/>',
            f'<text x="{peer}" y="{height - 12}" text-anchor="middle">the peer</text>',
            "</svg>\n",
        ]
    )
