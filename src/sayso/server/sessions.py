"""Signing in: throttled attempts, browsers' sessions, and the link that makes the first admin."""

import math
import secrets
from dataclasses import dataclass

from sayso.core.errors import ConfigError, Forbidden, SaysoError
from sayso.core.json import fingerprint
from sayso.core.values import Reservation, Tier, new_id
from sayso.services.accounts import Accounts, digest, user_name
from sayso.services.passwords import hash_password, matches
from sayso.store import Transaction
from sayso.store.repositories import counters, users
from sayso.store.repositories.cache import Namespace
from sayso.store.repositories.users import User

SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 24 * 3600
WINDOW_SECONDS = 15 * 60


@dataclass(frozen=True)
class _Session:
    user: str
    password: str
    """A digest of the hash of the password that opened the session."""


_SESSIONS = Namespace("session", lambda fields: _Session(**fields))
"""By the digest of their cookies."""
_SETUP_CODES = Namespace("setup", bool)
"""The digests of the codes that can make the first admin."""


class NotSignedIn(SaysoError):
    """The request has no credentials, or wrong ones."""


class Throttled(SaysoError):
    """Too many wrong passwords were tried."""

    def __init__(self, wait: float) -> None:
        minutes = math.ceil(wait / 60)
        super().__init__(f"Too many wrong passwords. Try again in {minutes} minute{'s' * (minutes != 1)}.")
        self.wait = math.ceil(wait)


def csrf_of(cookie: str) -> str:
    """What a page must send back with a change. Another site can neither read it nor work it out."""
    return digest(f"csrf {cookie}")


def _attempt(name: str, password_hash: str, address: str) -> list[Reservation]:
    """One address cannot lock a user out for everyone, and many together still get few guesses.

    Guesses count against one password, so a new password ends a lockout.
    """
    target = digest(f"{name} {password_hash}")
    allowed = {(target, address): 5, (None, address): 30, (target, None): 50}
    return [
        Reservation(fingerprint("sign-in", who), 1, most, WINDOW_SECONDS, True, "", "") for who, most in allowed.items()
    ]


class Sessions:
    """A session is bound to the password that opened it, and ends with that password or its user."""

    def __init__(self, accounts: Accounts) -> None:
        self._accounts, self._store = accounts, accounts.store

    def check_password(self, typed_name: str, password: str, address: str) -> tuple[str, str]:
        """The user's name and password hash. An attempt counts before it is checked, so a burst gains nothing."""
        try:
            name = user_name(typed_name)
        except ConfigError:
            name = ""
        store, attempt = self._store, new_id("attempt")
        account = store.read(lambda tx: users.get(tx, name))
        hashed = account.password_hash if account else ""
        shares = _attempt(name, hashed, address)
        if exceeded := store.write(lambda tx: counters.reserve(tx, attempt, shares)):
            raise Throttled(exceeded.retry_in or 1)
        if not matches(hashed or None, password):
            raise NotSignedIn("The name or the password is wrong.")
        store.write(lambda tx: counters.give_back(tx, attempt))
        return name, hashed

    def sign_in(self, name: str, password: str, address: str) -> str:
        """A new session's cookie."""
        name, hashed = self.check_password(name, password, address)
        return self._store.write(lambda tx: self._open(tx, name, hashed))

    def _open(self, tx: Transaction, name: str, hashed: str) -> str:
        cookie = secrets.token_urlsafe(32)
        _SESSIONS.put(tx, digest(cookie), _Session(name, digest(hashed)), SESSION_SECONDS)
        return cookie

    def sign_out(self, cookie: str) -> None:
        self._store.write(lambda tx: _SESSIONS.delete(tx, digest(cookie)))

    def read_user(self, tx: Transaction, cookie: str) -> User | None:
        """Whose live session this is."""
        session = _SESSIONS.get(tx, digest(cookie))
        if session and (account := users.get(tx, session.user)) and digest(account.password_hash) == session.password:
            return account.user
        return None

    def has_admin(self) -> bool:
        return self._store.read(users.has_admin)

    def first_admin_code(self) -> str | None:
        """A code that makes the first admin, or None if there is one. Any process's code works in every other."""
        if self.has_admin():
            return None
        code = secrets.token_urlsafe(24)
        self._store.write(lambda tx: _SETUP_CODES.put(tx, digest(code), True, LINK_SECONDS))
        return code

    def _require_code(self, tx: Transaction, code: str) -> None:
        if users.has_admin(tx):
            raise Forbidden("This link has been used: there is an admin already. Sign in instead.")
        if not _SETUP_CODES.get(tx, digest(code)):
            raise Forbidden("This link is wrong or has expired. Start `sayso serve` again for a new one.")

    def require_code(self, code: str) -> None:
        """Raises Forbidden unless the code can still make the first admin."""
        self._store.read(lambda tx: self._require_code(tx, code))

    def create_first_admin(self, code: str, name: str, password: str) -> str:
        """Makes the first admin, and gives their session's cookie."""
        self.require_code(code)
        hashed, name = hash_password(password), user_name(name)

        def create(tx: Transaction) -> str:
            self._require_code(tx, code)
            self._accounts.insert_user(tx, User(name=name, tier=Tier.OPERATOR, admin=True), hashed, by=name)
            _SETUP_CODES.clear(tx)
            return self._open(tx, name, hashed)

        return self._store.write(create)
