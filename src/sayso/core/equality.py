"""When two calls are equal."""

from hashlib import blake2b

from sayso.core.json import Json, encoded
from sayso.core.values import Caller


def call_fingerprint(caller: Caller, subject: Json, tool: str, arguments: Json) -> str:
    """The same for calls of one tool with the same validated arguments, for the same owner, person and subject."""
    if caller.user:
        who = ["user", caller.user]
    elif caller.token is not None:
        who = ["token", caller.token]
    else:
        who = ["agent", caller.agent or ""]
    call = [caller.owner, who, _canonical(subject), tool, _canonical(arguments)]
    return blake2b(encoded(call), digest_size=16).hexdigest()


def placeholder_digest(caller: Caller, tool: str) -> str:
    """The same for all of one person's calls to a tool. It says nothing of their arguments, so it needs no key."""
    return call_fingerprint(caller, None, tool, None)


def keyed(key: bytes, call_fingerprint: str) -> str:
    """A call's fingerprint as it is stored. Without the key, no guess at its arguments can be tested on it."""
    return blake2b(call_fingerprint.encode(), key=key, digest_size=16).hexdigest()


def _canonical(value: Json) -> Json:
    """The value with its keys in order. JSON has one kind of number, so 500.0 is 500."""
    if isinstance(value, dict):
        return {name: _canonical(value[name]) for name in sorted(value)}
    if isinstance(value, (list, tuple)):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
