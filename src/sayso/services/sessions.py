"""Finding out who someone is: by a password, a session's cookie, a token's bearer, or the first admin's link.

Most functions here take no principal, because they are how one comes about. A session is bound to the password that
opened it, and ends with that password or with its user.
"""

import math
import secrets
from dataclasses import dataclass

from sayso.core.errors import ConfigError, Forbidden, SaysoError
from sayso.core.json import fingerprint
from sayso.core.values import Reservation, Tier, new_id
from sayso.runtime import Runtime
from sayso.services import tokens, users
from sayso.services.names import user_name
from sayso.services.passwords import digest, hash_password, matches
from sayso.services.principal import Principal
from sayso.store import Store, Transaction, locks
from sayso.store.repositories import counters
from sayso.store.repositories import users as stored_users
from sayso.store.repositories.cache import Namespace
from sayso.store.repositories.users import Account, User

SESSION_SECONDS = 12 * 3600
SETUP_CODE_SECONDS = 24 * 3600
THROTTLE_WINDOW_SECONDS = 15 * 60


@dataclass(frozen=True)
class _StoredSession:
    user: str
    password: str
    """A digest of the hash of the password that opened the session."""


_SESSIONS = Namespace("session", lambda fields: _StoredSession(**fields))
"""By the digest of their cookies."""
_SETUP_CODES = Namespace("setup", bool)
"""The digests of the codes that can make the first admin."""


class NotSignedIn(SaysoError):
    """The request has no credentials, or wrong ones."""


class TooManyAttempts(SaysoError):
    """Too many wrong passwords were tried. `wait` is the number of seconds until the next attempt is allowed."""

    def __init__(self, wait: float) -> None:
        minutes = math.ceil(wait / 60)
        super().__init__(f"Too many wrong passwords. Try again in {minutes} {'minute' if minutes == 1 else 'minutes'}.")
        self.wait = math.ceil(wait)


async def principal_for_bearer(runtime: Runtime, bearer: str) -> Principal | None:
    """Return who a bearer stands for, or None. The store is read each time, so a revocation holds at once."""

    def read(tx: Transaction) -> Principal | None:
        if (token := tokens.read_by_bearer(tx, bearer)) is None:
            return None
        if token.scope != "user":
            return Principal(runtime.store, token=token)
        account = stored_users.get(tx, token.user or "")
        return Principal(runtime.store, account.user, token) if account else None

    return await runtime.store.aread(read)


async def principal_for_cookie(runtime: Runtime, cookie: str) -> Principal | None:
    """Return the user whose session has this cookie, or None if there is no such session any more."""

    def read(tx: Transaction) -> Principal | None:
        session = _SESSIONS.get(tx, digest(cookie))
        account = session and stored_users.get(tx, session.user)
        if session and account and digest(account.password_hash) == session.password:
            return Principal(runtime.store, account.user)
        return None

    return await runtime.store.aread(read)


def sign_in(runtime: Runtime, name: str, password: str, address: str) -> str:
    """Open a session, and return its cookie. `address` is where the attempt comes from."""
    account = _check_password(runtime.store, name, password, address)
    return runtime.store.write(lambda tx: _open_session(tx, account), locks=[])


def sign_out(runtime: Runtime, cookie: str) -> None:
    """End the session that has this cookie."""
    runtime.store.write(lambda tx: _SESSIONS.delete(tx, digest(cookie)), locks=[])


def change_password(runtime: Runtime, principal: Principal, current: str, new: str, address: str) -> str | None:
    """Change the user's own password, which ends all their sessions.

    If the user came with a session, the cookie of a new one is returned.
    """
    store, name = runtime.store, principal.require_user().name
    try:
        checked = _check_password(store, name, current, address)
    except NotSignedIn:
        raise Forbidden("The current password is wrong.") from None
    password_hash = hash_password(new)

    def write(tx: Transaction) -> str | None:
        old = users.require_account(tx, name)
        if old.password_hash != checked.password_hash:  # an admin has just reset it, perhaps because it was stolen
            raise Forbidden("The current password is wrong.")
        account = users.update_account(store, tx, old, old.user, password_hash, by=name)
        return None if principal.token else _open_session(tx, account)

    return store.write(write)


def _check_password(store: Store, typed_name: str, password: str, address: str) -> Account:
    """Return the account whose password this is. An attempt counts before it is checked, so a burst gains nothing."""
    try:
        name = user_name(typed_name)
    except ConfigError:
        name = ""
    account, attempt = store.read(lambda tx: stored_users.get(tx, name)), new_id("attempt")
    password_hash = account.password_hash if account else ""
    reservations = _attempt_limits(name, password_hash, address)
    counter_locks = [locks.counter(each.counter) for each in reservations]
    if exceeded := store.write(lambda tx: counters.reserve(tx, attempt, reservations), locks=counter_locks):
        raise TooManyAttempts(exceeded.retry_in or 1)
    if not matches(password_hash or None, password) or account is None:
        raise NotSignedIn("The name or the password is wrong.")
    store.write(lambda tx: counters.give_back(tx, attempt), locks=counter_locks)
    return account


def _attempt_limits(name: str, password_hash: str, address: str) -> list[Reservation]:
    """Return the limits on wrong passwords: for a user from one address, for one address, and for a user.

    One address cannot lock a user out for everyone, and many addresses together still get few guesses. Guesses count
    against one password, so a new password ends a lockout.
    """
    target = digest(f"{name} {password_hash}")
    allowed = {(target, address): 5, (None, address): 30, (target, None): 50}
    return [
        Reservation(fingerprint("sign-in", who), 1, most, THROTTLE_WINDOW_SECONDS, summed=True, rule="", limit="")
        for who, most in allowed.items()
    ]


def _open_session(tx: Transaction, account: Account) -> str:
    cookie = secrets.token_urlsafe(32)
    _SESSIONS.put(tx, digest(cookie), _StoredSession(account.user.name, digest(account.password_hash)), SESSION_SECONDS)
    return cookie


def has_admin(runtime: Runtime) -> bool:
    """Return whether any user is an admin."""
    return runtime.store.read(stored_users.has_admin)


def new_setup_code(runtime: Runtime) -> str | None:
    """Return a code that makes the first admin, or None if there is an admin. The code works in every process."""
    if has_admin(runtime):
        return None
    code = secrets.token_urlsafe(24)
    runtime.store.write(lambda tx: _SETUP_CODES.put(tx, digest(code), True, SETUP_CODE_SECONDS), locks=[])
    return code


def require_setup_code(runtime: Runtime, code: str) -> None:
    """Raise Forbidden unless the code can still make the first admin."""
    runtime.store.read(lambda tx: _require_setup_code(tx, code))


def _require_setup_code(tx: Transaction, code: str) -> None:
    if stored_users.has_admin(tx):
        raise Forbidden("This link has been used: there is an admin already. Sign in instead.")
    if not _SETUP_CODES.get(tx, digest(code)):
        raise Forbidden("This link is wrong or has expired. Start `sayso serve` again for a new one.")


def create_first_admin(runtime: Runtime, code: str, name: str, password: str) -> str:
    """Make the first admin, and return the cookie of a session for them."""
    require_setup_code(runtime, code)  # before the slow hash
    password_hash = hash_password(password)
    account = Account(User(name=user_name(name), tier=Tier.OPERATOR, admin=True), password_hash)

    def write(tx: Transaction) -> str:
        _require_setup_code(tx, code)  # again, in a transaction that runs alone, so that only one of two links wins
        users.insert_account(runtime.store, tx, account, by=account.user.name)
        _SETUP_CODES.clear(tx)
        return _open_session(tx, account)

    return runtime.store.write(write)
