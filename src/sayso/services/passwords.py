"""What is stored in place of a secret: an Argon2id hash of a password, and a quick digest of a random secret."""

import threading
import unicodedata
from functools import cache
from hashlib import sha256
from typing import TYPE_CHECKING

from sayso.core.errors import ConfigError, extra
from sayso.core.json import well_formed

if TYPE_CHECKING:
    from argon2 import PasswordHasher

SHORTEST, LONGEST = 10, 1024

_hashing_slots = threading.BoundedSemaphore(2)
"""Each hash takes 64 MiB, so a flood of attempts waits instead of filling the memory."""


@cache
def _hasher() -> "PasswordHasher":
    with extra("server"):
        from argon2 import PasswordHasher
    return PasswordHasher()


def _normalized(password: str) -> str:
    """Return the password in one Unicode form, since keyboards differ in how they spell an accent."""
    return unicodedata.normalize("NFKC", well_formed(password[: LONGEST + 1]))


def digest(secret: str) -> str:
    """Return what is stored of a random secret. Such a secret is too long to guess, so a quick hash is enough."""
    return sha256(well_formed(secret).encode()).hexdigest()


def hash_password(password: str) -> str:
    """Return the hash to store for a new password. Raises ConfigError if the password is too short or too long."""
    if not SHORTEST <= len(password) <= LONGEST:
        raise ConfigError(f"A password has at least {SHORTEST} characters, and at most {LONGEST:,}.")
    with _hashing_slots:
        return _hasher().hash(_normalized(password))


def matches(hashed: str | None, password: str) -> bool:
    """Return whether this is the password. With no hash it takes as long, so the time does not tell who exists."""
    hasher = _hasher()
    from argon2.exceptions import VerificationError

    with _hashing_slots:
        if hashed is None:
            hasher.hash(_normalized(password))
            return False
        try:
            return hasher.verify(hashed, _normalized(password))
        except VerificationError:
            return False
