"""When a background run asks its model again, after the provider was overloaded or out of reach."""

import random

from sayso.core.errors import ModelUnavailable
from sayso.core.state import RunState
from sayso.core.values import now

FIRST_DELAY_MS = 5000
LONGEST_DELAY_MS = 300_000
GIVE_UP_MS = 3_600_000


def retry_delay_ms(state: RunState, error: ModelUnavailable) -> int | None:
    """Returns how long the run waits before a retry. None if it is not a background run, or has retried for an hour."""
    left = GIVE_UP_MS - (now() - state.outage_since if state.outage_retries else 0)
    asked = (error.retry_after or 0) * 1000
    if not state.start.background or asked >= left:
        return None
    backoff = min(FIRST_DELAY_MS * 2**state.outage_retries, LONGEST_DELAY_MS)
    spread = backoff * random.uniform(0.75, 1)  # runs that failed together do not come back together
    return max(int(min(max(spread, asked), left)), 1)
