"""Why a request failed, and whether and when to send it again."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from sayso.core.errors import ContextTooLong, ModelError, ModelUnavailable
from sayso.core.json import Json, as_text, loads
from sayso.models.overflow import Overflow, overflow_in

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")

ATTEMPTS = 4
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60.0
LONGEST_READ = 2000
"""How much of an error's text is searched for its cause."""
_MALFORMED = (
    r"tool_use_failed|output_parse_failed|json_validate_failed"  # Groq
    r"|error parsing tool call|failed to parse (tool call arguments|input at pos)"  # Ollama, llama.cpp
)


class Failure(Exception):
    """One attempt's failure. The text goes on from the model's name, and may still hold a secret."""

    def __init__(
        self,
        text: str,
        *,
        passing: bool = False,
        refused: bool = False,
        pause: float | None = None,
        overflow: Overflow | None = None,
        malformed: bool = False,
    ) -> None:
        super().__init__(text)
        self.passing = passing
        """The same request may succeed later."""
        self.retry_now = passing and (pause is None or pause <= LONGEST_PAUSE)
        """It is worth sending again while the caller waits."""
        self.refused = refused
        """The server objected to something in the request."""
        self.pause = pause
        """The seconds that the server asked for."""
        self.overflow = overflow
        """Set if the request is too long."""
        self.malformed = malformed
        """The server could not read the model's call or answer."""

    def as_error(self, text: str) -> ModelError:
        """The error that callers get, with this text."""
        if self.overflow:
            return ContextTooLong(text, limit=self.overflow.limit, used=self.overflow.used)
        return ModelUnavailable(text, retry_after=self.pause) if self.passing else ModelError(text)


def failure_of_status(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    """What a status other than 200 means."""
    if 300 <= status < 400:
        place = headers.get("Location", "another address")
        return Failure(f"redirects to {place}. Redirects are not followed: if you trust it, use it as the base URL.")
    text = body.decode(errors="replace")
    error = _innermost(text)
    words = _words(error)
    said = f"answered {status}: {words or 'no reason given'}"
    if status in (400, 413, 422, 429, 500) and (known := _known_failure(said, error, status)):
        return known
    passing = (status in (408, 429) or status >= 500) and "insufficient_quota" not in text
    passing = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), passing)
    pause = _pause_asked(headers, text)
    if passing and pause is not None and pause > LONGEST_PAUSE:
        return Failure(f"answered {status} and asks to wait {pause:.0f} s: {words}", passing=True, pause=pause)
    refused = status in (400, 404, 415, 422, 500)  # llama.cpp answers 500 to what it does not support
    return Failure(said, passing=passing, refused=refused, pause=pause)


def failure_in_reply(error: Json) -> Failure:
    """What an error inside a reply of status 200 means."""
    inner = _innermost(error)
    said, kind = f"reported an error: {_words(inner)}", f"{_codes(error)} {_codes(inner)}"
    passing = re.search(r"overloaded|rate_limit|server_error|api_error|timeout|\b(408|429|5\d\d)\b", kind)
    status = 429 if re.search(r"rate_limit|\b429\b", kind) else 200
    return _known_failure(said, inner, status) or Failure(said, passing=bool(passing), refused="400" in kind.split())


def _known_failure(said: str, error: Json, status: int) -> Failure | None:
    """A botched call or a request that is too long. Neither is mended by a pause or a detour."""
    described = f"{_codes(error)} {_words(error)}"[:LONGEST_READ]
    if found := re.search(_MALFORMED, described, re.IGNORECASE):
        return Failure(f"the provider could not read it ({found[0]})", malformed=True)  # the rest may quote the call
    if overflow := overflow_in(described, status):
        return Failure(said, overflow=overflow)
    return None


def _innermost(error: Json, depth: int = 8) -> Json:
    """The error inside its wrappers. OpenRouter has the provider's own as text, in `metadata.raw`."""
    inner = None
    if isinstance(error, str):
        with suppress(ValueError):
            inner = loads(error)
    elif isinstance(error, list) and len(error) == 1:
        inner = error[0]
    elif isinstance(error, dict):
        metadata = error.get("metadata")
        inner = metadata.get("raw") if isinstance(metadata, dict) else None
        if not inner and (isinstance(error.get("error"), dict) or not error.get("message")):
            inner = error.get("error") or error.get("detail")
    return _innermost(inner, depth - 1) if inner and depth else error


def _words(error: Json) -> str:
    return as_text(error.get("message") or error if isinstance(error, dict) else error)


def _codes(error: Json) -> str:
    return f"{error.get('type')} {error.get('code')}" if isinstance(error, dict) else ""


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

    passing = tenacity.retry_if_exception(lambda error: isinstance(error, Failure) and error.retry_now)
    stop = tenacity.stop_after_attempt(ATTEMPTS)
    return await tenacity.AsyncRetrying(retry=passing, wait=pause, stop=stop, reraise=True)(counted)
