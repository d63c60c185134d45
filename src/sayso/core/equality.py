"""When two calls are equal."""

import hmac

from sayso.core.json import Json, fingerprint
from sayso.core.values import Caller


def call_fingerprint(caller: Caller, subject: Json, tool: str, arguments: Json) -> str:
    """The same for calls of one tool with the same validated arguments, for the same owner, person and subject."""
    if caller.user is not None:
        who = ["user", caller.user]
    elif caller.token is not None:
        who = ["token", caller.token]
    else:
        who = ["agent", caller.agent or ""]
    return fingerprint(caller.owner, who, _whole_numbers(subject), tool, _whole_numbers(arguments))


def keyed(key: bytes, call_fingerprint: str) -> str:
    """A call's fingerprint as it is stored. Without the key, no guess at its arguments can be tested on it."""
    return hmac.digest(key, call_fingerprint.encode(), "sha256")[:16].hex()


def _whole_numbers(value: Json) -> Json:
    """JSON has one kind of number, so 500.0 is 500."""
    if isinstance(value, dict):
        return {name: _whole_numbers(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
