"""Waiting out a search service's 429."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from itertools import zip_longest
from typing import TypeVar

from sayso.core.errors import ToolError
from sayso.sources.http_client import Throttled

T = TypeVar("T")

MAX_WAIT = 20.0
"""Seconds after which a throttled request is no longer retried."""
SHORTEST_WAIT = 1.0


async def with_retries(request: Callable[[], Awaitable[T]]) -> T:
    """Repeats a request that is throttled, as long as the service's limit ends soon. Raises ToolError."""
    deadline = time.monotonic() + MAX_WAIT
    while True:
        try:
            return await request()
        except Throttled as error:
            wait = max(_seconds_to_wait(error.headers), SHORTEST_WAIT)
            if time.monotonic() + wait > deadline:
                raise ToolError(f"{error}, and its limit lasts another {wait:,.0f} s") from None
        await asyncio.sleep(wait * random.uniform(1, 1.5))  # so that searches that began together spread out


def _seconds_to_wait(headers: Mapping[str, str]) -> float:
    """Brave's headers have a number for each window: this second, and this month. A limit of 0 means none."""
    windows = zip_longest(*(_numbers(headers, f"X-RateLimit-{name}") for name in ("Limit", "Remaining", "Reset")))
    resets = [reset for limit, left, reset in windows if reset and left == 0 and limit != 0]
    return max([0, *_numbers(headers, "Retry-After"), *resets])


def _numbers(headers: Mapping[str, str], name: str) -> list[float]:
    """Empty unless the header is a list of whole numbers."""
    value = headers.get(name, "")
    return [float(number) for number in re.findall(r"\d+", value)] if re.fullmatch(r"[\d, ]*", value) else []
