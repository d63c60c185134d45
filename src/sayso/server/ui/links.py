"""Addresses that pages link to. Every figure links through `listing`, so that it opens exactly what it counts."""

import re
from collections.abc import Sequence
from datetime import datetime
from urllib.parse import urlencode

from sayso.services.verification import run_named_in


def listing(since: datetime, until: datetime, statuses: Sequence[str] = (), tool: str = "", show: str = "calls") -> str:
    """Return the address of the Worklog for a period, and optionally for some statuses and a tool."""
    query = {"show": show, "status": ",".join(statuses), "tool": tool}
    query |= {"since": since.strftime("%Y-%m-%dT%H:%MZ"), "until": until.strftime("%Y-%m-%dT%H:%MZ")}
    return "/worklog?" + urlencode({key: value for key, value in query.items() if value}, safe=",:")


def place_of(problem: str) -> str | None:
    """Return the address of the run or event that a verification's problem is about, if there is one."""
    run, event = run_named_in(problem), re.search(r"\bevent (\d+)", problem, re.IGNORECASE)
    return run and f"/runs/{run}" + (f"#seq-{event[1]}" if event else "")
