"""The hashes that tell whether two calls are equal."""

from functools import lru_cache
from hashlib import blake2b

from sayso.core.json import Json, encoded
from sayso.core.values import Caller


def call_fingerprint(caller: Caller, subject: Json, tool: str, arguments: Json) -> str:
    """Return a hash that is equal for calls with the same tool, validated arguments, owner, person and subject."""
    if caller.user:
        who = ["user", caller.user]
    elif caller.token is not None:
        who = ["token", caller.token]
    else:
        who = ["agent", caller.agent or ""]
    call = [caller.owner, who, _canonical(subject), tool, _canonical(arguments)]
    return blake2b(encoded(call), digest_size=16).hexdigest()


@lru_cache(maxsize=1024)
def placeholder_digest(caller: Caller, tool: str) -> str:
    """Return a hash that all of one person's calls to a tool share. It covers no arguments, so it needs no key."""
    return call_fingerprint(caller, None, tool, None)


def keyed(key: bytes, call_fingerprint: str) -> str:
    """Return a fingerprint as it is stored. Without the key, nobody can test a guess at the arguments against it."""
    return blake2b(call_fingerprint.encode(), key=key, digest_size=16).hexdigest()


def _canonical(value: Json) -> Json:
    """Return the value with its keys sorted. JSON has one kind of number, so 500.0 becomes 500."""
    if isinstance(value, dict):
        return {name: _canonical(value[name]) for name in sorted(value)}
    if isinstance(value, (list, tuple)):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
