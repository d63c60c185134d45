"""Signing in: throttled attempts, browsers' sessions, and the link that makes the first admin."""

import math
import secrets

from sayso.core.errors import ConfigError, Forbidden, SaysoError
from sayso.core.json import fingerprint
from sayso.core.values import Share, Tier, new_id
from sayso.server.accounts import Accounts, User, digest, user_name
from sayso.server.passwords import hash_password, matches
from sayso.store import counters
from sayso.store.driver import Sql

SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 24 * 3600
WINDOW_SECONDS = 15 * 60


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


def _attempt(name: str, password_hash: str, address: str) -> list[Share]:
    """One address cannot lock a user out for everyone, and many together still get few guesses.

    Guesses count against one password, so a new password ends a lockout.
    """
    target = digest(f"{name} {password_hash}")
    allowed = {(target, address): 5, (None, address): 30, (target, None): 50}
    return [Share(fingerprint("sign-in", who), 1, most, WINDOW_SECONDS, True, "", "") for who, most in allowed.items()]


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
        db, attempt = self._store.db, new_id("attempt")
        record = db.read(lambda sql: self._accounts.read_user(sql, name)) or {}
        shares = _attempt(name, record.get("password", ""), address)
        if exceeded := db.write(lambda sql: counters.reserve(sql, attempt, shares)):
            raise Throttled(exceeded.retry_in or 1)
        if not matches(record.get("password"), password):
            raise NotSignedIn("The name or the password is wrong.")
        db.write(lambda sql: counters.give_back(sql, attempt))
        return name, record["password"]

    def sign_in(self, name: str, password: str, address: str) -> str:
        """A new session's cookie."""
        name, hashed = self.check_password(name, password, address)
        return self._store.db.write(lambda sql: self._open(sql, name, hashed))

    def _open(self, sql: Sql, name: str, hashed: str) -> str:
        cookie = secrets.token_urlsafe(32)
        session = {"user": name, "password": digest(hashed)}
        self._store.write_record(sql, "session", digest(cookie), session, keep_for=SESSION_SECONDS)
        return cookie

    def sign_out(self, cookie: str) -> None:
        self._store.db.write(lambda sql: self._store.write_record(sql, "session", digest(cookie), None))

    def read_user(self, sql: Sql, cookie: str) -> User | None:
        """Whose live session this is."""
        for session in self._store.read_records(sql, "session", digest(cookie)).values():
            record = self._accounts.read_user(sql, session["user"])
            if record and digest(record["password"]) == session["password"]:
                return User.of(session["user"], record)
        return None

    def _has_admin(self, sql: Sql) -> bool:
        return any(user.admin for user in self._accounts.read_users(sql))

    def has_admin(self) -> bool:
        return self._store.db.read(self._has_admin)

    def first_admin_code(self) -> str | None:
        """A code that makes the first admin, or None if there is one. Any process's code works in every other."""
        if self.has_admin():
            return None
        code = secrets.token_urlsafe(24)
        self._store.db.write(lambda sql: self._store.write_record(sql, "setup", digest(code), True, LINK_SECONDS))
        return code

    def _require_code(self, sql: Sql, code: str) -> None:
        if self._has_admin(sql):
            raise Forbidden("This link has been used: there is an admin already. Sign in instead.")
        if not self._store.read_records(sql, "setup", digest(code)):
            raise Forbidden("This link is wrong or has expired. Start `sayso serve` again for a new one.")

    def require_code(self, code: str) -> None:
        """Raises Forbidden unless the code can still make the first admin."""
        self._store.db.read(lambda sql: self._require_code(sql, code))

    def create_first_admin(self, code: str, name: str, password: str) -> str:
        """Makes the first admin, and gives their session's cookie."""
        self.require_code(code)
        hashed, name = hash_password(password), user_name(name)

        def create(sql: Sql) -> str:
            self._require_code(sql, code)
            self._accounts.insert_user(sql, User(name=name, tier=Tier.OPERATOR, admin=True), hashed, by=name)
            for used in self._store.read_records(sql, "setup"):
                self._store.write_record(sql, "setup", used, None)
            return self._open(sql, name, hashed)

        return self._store.db.write(create)
