"""Passwords, hashed with Argon2id."""

import threading
import unicodedata
from functools import cache
from typing import TYPE_CHECKING

from sayso.core.errors import ConfigError, extra
from sayso.core.json import well_formed

if TYPE_CHECKING:
    from argon2 import PasswordHasher

SHORTEST, LONGEST = 10, 1024

_at_once = threading.BoundedSemaphore(2)
"""Each hash takes 64 MiB, so a flood of attempts waits instead of filling the memory."""


@cache
def _hasher() -> "PasswordHasher":
    with extra("server"):
        from argon2 import PasswordHasher
    return PasswordHasher()


def _as_typed(password: str) -> str:
    """Keyboards differ in how they spell an accent."""
    return unicodedata.normalize("NFKC", well_formed(password[: LONGEST + 1]))


def hash_password(password: str) -> str:
    """What is stored of a new password."""
    if not SHORTEST <= len(password) <= LONGEST:
        raise ConfigError(f"A password has at least {SHORTEST} characters, and at most {LONGEST:,}.")
    with _at_once:
        return _hasher().hash(_as_typed(password))


def matches(hashed: str | None, password: str) -> bool:
    """Whether this is the password. With no hash it takes as long, so that the time does not say who exists."""
    hasher = _hasher()
    from argon2.exceptions import VerificationError

    with _at_once:
        if hashed is None:
            hasher.hash(_as_typed(password))
            return False
        try:
            return hasher.verify(hashed, _as_typed(password))
        except VerificationError:
            return False
