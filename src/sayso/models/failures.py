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
FIRST_DELAY = 0.5
MAX_DELAY = 60.0
MAX_SEARCHED_CHARACTERS = 2000
"""How much of an error's text is searched for its cause."""
_MALFORMED = (
    r"tool_use_failed|output_parse_failed|json_validate_failed"  # Groq
    r"|error parsing tool call|failed to parse (tool call arguments|input at pos)"  # Ollama, llama.cpp
)


class RequestFailure(Exception):
    """The failure of one attempt. Its message is meant to follow the model's name, and may still hold a secret."""

    def __init__(
        self,
        text: str,
        *,
        retryable: bool = False,
        refused: bool = False,
        retry_after: float | None = None,
        overflow: Overflow | None = None,
        malformed: bool = False,
    ) -> None:
        super().__init__(text)
        self.retryable = retryable
        """The same request may succeed later."""
        self.retry_now = retryable and (retry_after is None or retry_after <= MAX_DELAY)
        """The request is worth sending again while the caller waits."""
        self.refused = refused
        """The server objected to something in the request."""
        self.retry_after = retry_after
        """The seconds that the server asked the client to wait."""
        self.overflow = overflow
        """Set if the request is too long."""
        self.malformed = malformed
        """The server could not read the model's call or answer."""

    def as_error(self, text: str) -> ModelError:
        """Return the public error for this failure, with `text` as its message."""
        if self.overflow:
            return ContextTooLong(text, limit=self.overflow.limit, used=self.overflow.used)
        return ModelUnavailable(text, retry_after=self.retry_after) if self.retryable else ModelError(text)


def failure_of_status(status: int, headers: Mapping[str, str], body: bytes) -> RequestFailure:
    """Return the failure for a response whose status is not 200."""
    if 300 <= status < 400:
        place = headers.get("Location", "another address")
        return RequestFailure(
            f"redirects to {place}. Redirects are not followed: if you trust it, use it as the base URL."
        )
    raw = body.decode(errors="replace")
    error = _innermost(raw)
    message = _message_of(error)
    text = f"answered {status}: {message or 'no reason given'}"
    if status in (400, 413, 422, 429, 500) and (known := _known_failure(text, error, status)):
        return known
    retryable = (status in (408, 429) or status >= 500) and "insufficient_quota" not in raw
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    retry_after = _retry_after(headers, raw)
    if retryable and retry_after is not None and retry_after > MAX_DELAY:
        return RequestFailure(
            f"answered {status} and asks to wait {retry_after:.0f} s: {message}",
            retryable=True,
            retry_after=retry_after,
        )
    refused = status in (400, 404, 415, 422, 500)  # llama.cpp answers 500 to what it does not support
    return RequestFailure(text, retryable=retryable, refused=refused, retry_after=retry_after)


def failure_in_reply(error: Json) -> RequestFailure:
    """Return the failure for an error inside a response of status 200."""
    inner = _innermost(error)
    text, kind = f"reported an error: {_message_of(inner)}", f"{_codes(error)} {_codes(inner)}"
    retryable = re.search(r"overloaded|rate_limit|server_error|api_error|timeout|\b(408|429|5\d\d)\b", kind)
    status = 429 if re.search(r"rate_limit|\b429\b", kind) else 200
    return _known_failure(text, inner, status) or RequestFailure(
        text, retryable=bool(retryable), refused="400" in kind.split()
    )


def _known_failure(text: str, error: Json, status: int) -> RequestFailure | None:
    """Recognize a malformed call or a request that is too long. Neither a retry nor a fallback would fix those."""
    described = f"{_codes(error)} {_message_of(error)}"[:MAX_SEARCHED_CHARACTERS]
    if found := re.search(_MALFORMED, described, re.IGNORECASE):
        return RequestFailure(
            f"the provider could not read it ({found[0]})", malformed=True
        )  # the rest may quote the call
    if overflow := overflow_in(described, status):
        return RequestFailure(text, overflow=overflow)
    return None


def _innermost(error: Json, depth: int = 8) -> Json:
    """Return the error inside its wrappers. OpenRouter puts the provider's own error in `metadata.raw`, as text."""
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


def _message_of(error: Json) -> str:
    return as_text(error.get("message") or error if isinstance(error, dict) else error)


def _codes(error: Json) -> str:
    return f"{error.get('type')} {error.get('code')}" if isinstance(error, dict) else ""


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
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


async def with_retries(attempt: Callable[[], Awaitable[T]], first: RequestFailure) -> T:
    """Retry after the first attempt has failed. Only then is tenacity imported and set up."""
    import tenacity

    backoff = tenacity.wait_exponential_jitter(FIRST_DELAY, MAX_DELAY, jitter=FIRST_DELAY / 2)
    earlier = [first]

    async def counted() -> T:
        if earlier:
            raise earlier.pop()
        return await attempt()

    def delay(state: "RetryCallState") -> float:
        failure = state.outcome and state.outcome.exception()
        return (
            failure.retry_after
            if isinstance(failure, RequestFailure) and failure.retry_after is not None
            else backoff(state)
        )

    retry = tenacity.retry_if_exception(lambda error: isinstance(error, RequestFailure) and error.retry_now)
    stop = tenacity.stop_after_attempt(ATTEMPTS)
    return await tenacity.AsyncRetrying(retry=retry, wait=delay, stop=stop, reraise=True)(counted)
