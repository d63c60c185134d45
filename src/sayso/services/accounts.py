"""Who gets in: users and tokens, kept as store records so that every process agrees on them."""

import hmac
import re
import secrets
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from hashlib import sha256
from typing import Literal

from sayso.core.errors import ConfigError, Conflict, NotFound, nearest
from sayso.core.json import JsonObject, plain, well_formed
from sayso.core.values import Tier, moment, now, seconds
from sayso.runtime import removal
from sayso.services.passwords import hash_password
from sayso.store import Change, Store, Transaction
from sayso.store.repositories import removals
from sayso.store.repositories.versions import Expected

LONGEST_LIFE = 100 * 365 * 86400
_BEARER = re.compile(r"sayso_([0-9a-f]{16})_[A-Za-z0-9_-]{43}")


@dataclass(frozen=True, kw_only=True)
class User:
    """Someone who signs in."""

    name: str
    tier: Tier = Tier.READER
    admin: bool = False
    agents: tuple[str, ...] = ()
    """The agents that they may chat with, and whose calls they may try and decide. An admin has all."""

    @classmethod
    def of(cls, name: str, record: JsonObject) -> "User":
        return cls(name=name, tier=Tier(record["tier"]), admin=record["admin"], agents=tuple(record["agents"]))


@dataclass(frozen=True, kw_only=True)
class Token:
    """What a program's bearer token stands for. The bearer itself is stored only as a hash."""

    id: str
    name: str
    scope: Literal["agent", "user", "metrics"]
    """Work through one agent, act as one user, or read the metrics."""
    agent: str | None = None
    user: str | None = None
    any_user: bool = False
    """An agent's token that says, for each run, which user it is for."""
    created_at: datetime
    created_by: str
    expires_at: datetime | None = None

    @classmethod
    def of(cls, record: JsonObject) -> "Token":
        values = {key: value for key, value in record.items() if key != "digest"}
        times: JsonObject = {key: moment(values[key]) for key in ("created_at", "expires_at") if values[key]}
        return cls(**values | times)


def digest(secret: str) -> str:
    """What is stored of a random secret. It is too long to guess, so a quick hash will do."""
    return sha256(well_formed(secret).encode()).hexdigest()


def _folded(typed: str) -> str:
    return unicodedata.normalize("NFKC", typed[:300]).strip().lower()


def user_name(typed: str) -> str:
    """A name as it is stored: capitals and surrounding space do not count."""
    name = _folded(typed)
    if not re.fullmatch(r"\w[\w.@+-]{0,127}", name):
        raise ConfigError("A user's name is up to 128 letters, digits and the signs . @ + - _, with no spaces.")
    return name


def label(what: str, typed: str) -> str:
    """A short line of text that names something."""
    if not 0 < len(text := typed.strip()) <= 128 or not text.isprintable():
        raise ConfigError(f"{what} is one line of 1 to 128 characters.")
    return text


def _expected(name: str, version: str | None) -> Expected:
    return Expected("user", [name], version, f"The user {name!r}")


class Accounts:
    """Users and tokens. Every change is in the worklog, and holds in every process from the next request."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def read_user(self, tx: Transaction, name: str) -> JsonObject | None:
        """A user's record, with the hash of the password."""
        return self.store.read_records(tx, "user", name).get(name)

    def read_users(self, tx: Transaction) -> list[User]:
        return [User.of(name, record) for name, record in self.store.read_records(tx, "user").items()]

    def users(self) -> list[User]:
        """Every user, by name."""
        return self.store.read(self.read_users)

    def user(self, name: str) -> User:
        """A user by name. Raises NotFound."""
        name = user_name(name)
        return User.of(name, self.store.read(lambda tx: self._existing(tx, name)))

    def _existing(self, tx: Transaction, name: str) -> JsonObject:
        if (record := self.read_user(tx, name)) is None:
            raise NotFound(f"There is no user {name!r}.{nearest(name, self.store.read_records(tx, 'user'))}")
        return record

    def write_user(self, tx: Transaction, user: User, password_hash: str, by: str, **news: bool) -> None:
        values = {"tier": Tier(user.tier), "admin": user.admin, "agents": sorted(set(user.agents))}
        change = Change("user", user.name, values | {"password": password_hash}, plain(values | news))
        self.store.write_changes(tx, [change], by)

    def insert_user(self, tx: Transaction, user: User, password_hash: str, by: str) -> User:
        user = replace(user, name=user_name(user.name))
        if self.read_user(tx, user.name):
            raise Conflict(f"There is a user {user.name!r} already.")
        self.write_user(tx, user, password_hash, by)
        return user

    def add_user(self, user: User, password: str, *, by: str) -> User:
        """Adds a user, who gets nothing of a removed user of the same name. Raises Conflict if the name is taken."""
        hashed, name = hash_password(password), user_name(user.name)

        def add(tx: Transaction) -> tuple[User, set[str]]:
            # An application may have started more runs for the old user since the removal.
            is_reused = not self.read_user(tx, name) and removals.was_removed(tx, "user", name)
            spellings = self._end_name(tx, name, by) if is_reused else set()
            return self.insert_user(tx, user, hashed, by), spellings

        added, spellings = self.store.write(add)
        for spelling in spellings:
            removal.cancel_runs(self.store, "user", spelling, by)
        return added

    def change_user(
        self,
        name: str,
        *,
        by: str,
        tier: str | None = None,
        admin: bool | None = None,
        agents: Sequence[str] | None = None,
        password: str | None = None,
        version: str | None = None,
    ) -> User:
        """Changes what is given, if the user still has this `version`. A new password signs them out everywhere."""
        name, hashed = user_name(name), None if password is None else hash_password(password)

        def change(tx: Transaction) -> User:
            _expected(name, version).require(tx)
            record = self._existing(tx, name)
            given = {"tier": tier, "admin": admin, "agents": agents}
            user = User.of(name, record | {key: value for key, value in given.items() if value is not None})
            if record["admin"] and not user.admin:
                self._require_another_admin(tx, name)
            self.write_user(tx, user, hashed or record["password"], by, **({"new_password": True} if hashed else {}))
            return user

        return self.store.write(change)

    def remove_user(self, name: str, *, by: str, version: str | None = None) -> None:
        """Removes a user with every token that acts for them, and cancels their open runs."""
        name = user_name(name)

        def remove(tx: Transaction) -> set[str]:
            _expected(name, version).require(tx)
            if self._existing(tx, name)["admin"]:
                self._require_another_admin(tx, name)
            return self._end_name(tx, name, by)

        for spelling in self.store.write(remove):
            removal.cancel_runs(self.store, "user", spelling, by)

    def _end_name(self, tx: Transaction, name: str, by: str) -> set[str]:
        """Removes the user and their tokens, and cuts the name off from its runs. Returns its spellings."""
        tokens = {token.id: token.user for token in self._tokens(tx) if token.user and _folded(token.user) == name}
        gone = [Change("user", name)] if self.read_user(tx, name) else []
        if gone := gone + [Change("token", token_id) for token_id in tokens]:
            self.store.write_changes(tx, gone, by)
        for spelling in (spellings := {name, *tokens.values()}):
            removal.stop_runs(self.store, tx, "user", spelling, by)
            removal.detach_user(tx, spelling)
        return spellings

    def _require_another_admin(self, tx: Transaction, name: str) -> None:
        if not any(user.admin and user.name != name for user in self.read_users(tx)):
            raise Conflict(f"{name} is the only admin. Make someone else one first.")

    def _tokens(self, tx: Transaction) -> list[Token]:
        return sorted(map(Token.of, self.store.read_records(tx, "token").values()), key=lambda token: token.name)

    def tokens(self) -> list[Token]:
        """Every token that has not been revoked, by name. Those that have expired are among them."""
        return self.store.read(self._tokens)

    def token(self, name: str) -> Token:
        """A token by its name or id. Raises NotFound."""
        known = {key: token for token in self.tokens() for key in (token.name, token.id)}
        if name.strip() not in known:
            raise NotFound(f"There is no token {name!r}.{nearest(name, known)}")
        return known[name.strip()]

    def create_token(
        self,
        name: str,
        *,
        by: str,
        agent: str | None = None,
        user: str | None = None,
        any_user: bool = False,
        metrics: bool = False,
        expires_in: float | str | None = None,
    ) -> tuple[Token, str]:
        """A new token and its bearer, which nothing gives again. With a `user` and no `agent`, it acts as that user."""
        if metrics == bool(agent or user) or (any_user and (user or not agent)):
            raise ConfigError(
                "A token is for an agent (and perhaps for one user, or for any), for a user, or for the metrics."
            )
        if (life := None if expires_in is None else seconds(expires_in)) and life > LONGEST_LIFE:
            raise ConfigError("A token cannot expire that late. Leave the expiry out for one that never does.")
        values: JsonObject = {
            "id": f"token_{secrets.token_hex(8)}",
            "name": label("A token's name", name),
            "scope": "agent" if agent else "user" if user else "metrics",
            "agent": agent or None,
            "user": (label("A user's name", user) if agent else user_name(user)) if user else None,
            "any_user": any_user,
            "created_at": now(),
            "created_by": by,
            "expires_at": life and now() + round(life * 1000),
        }
        token, bearer = Token.of(values), f"sayso_{values['id'][6:]}_{secrets.token_urlsafe(32)}"

        def create(tx: Transaction) -> None:
            if any(token.name in (other.name, other.id) for other in self._tokens(tx)):
                raise Conflict(f"There is a token named {token.name!r} already. Revoke it, or choose another name.")
            if token.scope == "user":
                self._existing(tx, values["user"])
            shown = {key: value for key, value in values.items() if value and key != "id" and "created" not in key}
            self.store.write_changes(tx, [Change("token", token.id, values | {"digest": digest(bearer)}, shown)], by)

        self.store.write(create)
        return token, bearer

    def revoke_token(self, name: str, *, by: str) -> Token:
        """Ends a token, given its name or id."""
        token = self.token(name)
        self.store.change(Change("token", token.id), by=by)
        return token

    def _live_record(self, tx: Transaction, token_id: str) -> JsonObject | None:
        record: JsonObject | None = self.store.read_records(tx, "token", token_id).get(token_id)
        return None if record and record["expires_at"] and record["expires_at"] <= now() else record

    def is_live(self, tx: Transaction, token: Token) -> bool:
        """Whether a token that was let in has neither been revoked nor expired since."""
        return self._live_record(tx, token.id) is not None

    def read_token(self, tx: Transaction, bearer: str) -> Token | None:
        if not (found := _BEARER.fullmatch(bearer)):
            return None
        record = self._live_record(tx, f"token_{found[1]}")
        return Token.of(record) if record and hmac.compare_digest(record["digest"], digest(bearer)) else None

    async def atoken(self, bearer: str) -> Token | None:
        """The live token that a bearer stands for. It costs one small read, and so sees a revocation at once."""
        return await self.store.aread(lambda tx: self.read_token(tx, bearer))
