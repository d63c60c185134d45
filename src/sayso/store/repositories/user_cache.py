"""The namespaces of the cache that hold a user's data, which erasing or removing the user must find."""

import re
from collections.abc import Set
from dataclasses import dataclass

from sayso.core.json import JsonObject, fingerprint
from sayso.store.backends.driver import Transaction
from sayso.store.keys import Key
from sayso.store.repositories.cache import EncryptedNamespace, Namespace

_ID_DIGITS = re.compile(r"(?:run|call)_([0-9a-f]{23})")


@dataclass(frozen=True)
class IdempotentRequest:
    """The first request that came with an `Idempotency-Key`."""

    digest: str
    """A keyed hash of the request's content."""
    at: int
    refusal: str | None = None
    """What a repeat is told if no response is stored. None until the request has finished."""


@dataclass(frozen=True)
class StoredResponse:
    """The response to an idempotent request, which its repeats get too."""

    status: int
    body: str


RESULTS: EncryptedNamespace[JsonObject] = EncryptedNamespace("cache", dict)
"""Results of tools with `cache_for`, and of research, under `name_for`."""
REQUESTS = Namespace("request", lambda fields: IdempotentRequest(**fields))
RESPONSES = EncryptedNamespace("response", lambda fields: StoredResponse(**fields))
"""Both under `name_for`."""
FORMAT_1_REQUESTS = Namespace("format 1 request", str)
"""Hashes of the requests that started runs before the store was upgraded. Nothing adds to them."""
DECISIONS: Namespace[tuple[str, ...]] = Namespace("decisions", tuple)
"""The ids of the calls that a user decided last, newest first, under the user's name."""


def name_for(user: str | None, *parts: object) -> str:
    """Returns the name for a cached value. It starts with the user's fingerprint, so that their values can be found."""
    return fingerprint(user) + fingerprint(*parts)


def delete_results(tx: Transaction, user: str) -> None:
    RESULTS.clear(tx, fingerprint(user))


def delete_all(tx: Transaction, user: str) -> None:
    """Deletes a user's cached results, idempotent requests and list of decisions."""
    for namespace in (RESULTS, REQUESTS, RESPONSES):
        namespace.clear(tx, fingerprint(user))
    DECISIONS.delete(tx, user)


def delete_responses_about(tx: Transaction, key: Key, runs: Set[str]) -> None:
    """Deletes the stored responses that quote these runs. Such a response holds the id of the run or of a call."""
    RESPONSES.delete_expired(tx)
    for name, response in RESPONSES.get_all(tx, key).items():
        if any(f"run_{digits}" in runs for digits in _ID_DIGITS.findall(response.body)):
            RESPONSES.delete(tx, name)
