"""Why a request failed, and whether and when to send it again."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from sayso.core.json import Json, as_text, loads

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")

ATTEMPTS = 4
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60.0


class Failure(Exception):
    """One attempt's failure. The text goes on from the model's name, and may still hold a secret."""

    def __init__(self, text: str, *, passing: bool = False, refused: bool = False, pause: float | None = None) -> None:
        super().__init__(text)
        self.passing = passing
        """The same request may succeed later."""
        self.refused = refused
        """The server objected to something in the request."""
        self.pause = pause
        """The seconds that the server asked for."""


def failure_of_status(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    """What a status other than 200 means."""
    if 300 <= status < 400:
        place = headers.get("Location", "another address")
        return Failure(f"redirects to {place}. Redirects are not followed: if you trust it, use it as the base URL.")
    words = text = body.decode(errors="replace")
    with suppress(ValueError):
        words = _words(loads(body))
    passing = (status in (408, 429) or status >= 500) and "insufficient_quota" not in text
    passing = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), passing)
    pause = _pause_asked(headers, text)
    if passing and pause is not None and pause > LONGEST_PAUSE:
        return Failure(f"answered {status} and asks to wait {pause:.0f} s: {words}")
    refused = status in (400, 404, 422, 500)  # llama.cpp answers 500 to what it does not support
    return Failure(f"answered {status}: {words or 'no reason given'}", passing=passing, refused=refused, pause=pause)


def failure_in_reply(error: Json) -> Failure:
    """What an error inside a reply of status 200 means."""
    kind = f"{error.get('type')} {error.get('code')}" if isinstance(error, dict) else ""
    passing = re.search(r"overloaded|rate_limit|server_error|api_error|timeout|\b(408|429|5\d\d)\b", kind)
    return Failure(f"reported an error: {_words(error)}", passing=bool(passing))


def _words(error: Json) -> str:
    if isinstance(error, list) and len(error) == 1:
        return _words(error[0])
    if isinstance(error, dict) and (inner := error.get("message") or error.get("error") or error.get("detail")):
        return _words(inner)
    return as_text(error)


def _pause_asked(headers: Mapping[str, str], body: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    number = r"\s*(\d+(?:\.\d+)?)\s*"
    if found := re.fullmatch(number, headers.get("retry-after-ms", "")):
        return float(found[1]) / 1000
    after = headers.get("Retry-After", "")
    if found := re.fullmatch(number, after) or re.search(rf'"retryDelay":\s*"{number}s"', body):
        return float(found[1])
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(after):
            return max(mktime_tz(date) - time.time(), 0)
    return None


async def retried(attempt: Callable[[], Awaitable[T]], first: Failure) -> T:
    """Goes on after a first attempt has failed. Only then is tenacity imported and set up."""
    import tenacity

    backoff = tenacity.wait_exponential_jitter(FIRST_PAUSE, LONGEST_PAUSE, jitter=FIRST_PAUSE / 2)
    earlier = [first]

    async def counted() -> T:
        if earlier:
            raise earlier.pop()
        return await attempt()

    def pause(state: "RetryCallState") -> float:
        failure = state.outcome and state.outcome.exception()
        return failure.pause if isinstance(failure, Failure) and failure.pause is not None else backoff(state)

    passing = tenacity.retry_if_exception(lambda error: isinstance(error, Failure) and error.passing)
    stop = tenacity.stop_after_attempt(ATTEMPTS)
    return await tenacity.AsyncRetrying(retry=passing, wait=pause, stop=stop, reraise=True)(counted)
