"""Recognizing each provider's error for a request that is too long."""

import re
from dataclasses import dataclass

_TOO_LONG = (
    r"context.{0,20}(length|window|size|limit).{0,30}exceed|exceed.{0,40}context.{0,10}(length|window|size|limit)"
    r"|maximum (context|prompt|model) length|(prompt|input)( \S+){0,2} is too long|request_too_large"
    r"|input (token count|tokens|length).{0,30}exceed|prompt token count.{0,30}exceeds|exceeded model token limit"
    r"|reduce the length of the (messages|prompt)|(greater|longer) than the (model's )?context length"
    r"|range of input length|max_new_tokens. must be <=|request payload size exceeds"
    r"|context( the)? overflows|max_tokens must be at least 1, got -"  # LM Studio; vLLM, if the prompt leaves no room
)
_ABOVE_RATE_LIMIT = r"request too large"
"""The error for one request that exceeds a minute's allowance of tokens, so that waiting would not help."""
_LIMIT = (
    r"maximum (?:context|prompt|model) length (?:is|of) (\d+)|(\d+) maximum|> (\d+)|allowed \(?(\d+)"
    r"|context (?:size|length|window) (?:\(|of (?:only )?)(\d+)|limit(?::| is| of)? (\d+)|must be <= (\d+)|\[1, (\d+)\]"
)
_USED = (
    r"(?:resulted in|requested(?: about)?:?|contains(?: at least)?|has|too long:|count(?: of)?|length is|given:)"
    r" \(?(\d+)|(?:request|input) \((\d+) tokens"
)


@dataclass(frozen=True)
class Overflow:
    """The most tokens that a request may have, and how many it had. None where the provider does not say."""

    limit: int | None = None
    used: int | None = None


def overflow_in(error: str, status: int) -> Overflow | None:
    """Return the sizes in an error that says that the request is too long. None for any other error."""
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", error.lower())
    if not re.search(_ABOVE_RATE_LIMIT if status == 429 else f"{_TOO_LONG}|{_ABOVE_RATE_LIMIT}", text):
        return Overflow() if status == 413 else None
    if "bytes" in text:
        return Overflow()
    if found := re.search(r"(\d{1,9}) \+ (\d{1,9}) > (\d{1,9})", text):  # the prompt and the room for the reply
        return Overflow(int(found[3]), int(found[1]) + int(found[2]))
    limit = re.search(_LIMIT, text)
    return Overflow(_number(limit), _number(re.search(_USED, text.replace(limit[0], "", 1) if limit else text)))


def _number(found: re.Match[str] | None) -> int | None:
    return int(next(filter(None, found.groups()))) or None if found else None
