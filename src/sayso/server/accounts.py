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
from sayso.server.passwords import hash_password
from sayso.store import Change, Store, removals
from sayso.store.driver import Sql
from sayso.store.versions import Expected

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

    def read_user(self, sql: Sql, name: str) -> JsonObject | None:
        """A user's record, with the hash of the password."""
        return self.store.read_records(sql, "user", name).get(name)

    def read_users(self, sql: Sql) -> list[User]:
        return [User.of(name, record) for name, record in self.store.read_records(sql, "user").items()]

    def users(self) -> list[User]:
        """Every user, by name."""
        return self.store.db.read(self.read_users)

    def user(self, name: str) -> User:
        """A user by name. Raises NotFound."""
        name = user_name(name)
        return User.of(name, self.store.db.read(lambda sql: self._existing(sql, name)))

    def _existing(self, sql: Sql, name: str) -> JsonObject:
        if (record := self.read_user(sql, name)) is None:
            raise NotFound(f"There is no user {name!r}.{nearest(name, self.store.read_records(sql, 'user'))}")
        return record

    def write_user(self, sql: Sql, user: User, password_hash: str, by: str, **news: bool) -> None:
        values = {"tier": Tier(user.tier), "admin": user.admin, "agents": sorted(set(user.agents))}
        change = Change("user", user.name, values | {"password": password_hash}, plain(values | news))
        self.store.write_changes(sql, [change], by)

    def insert_user(self, sql: Sql, user: User, password_hash: str, by: str) -> User:
        user = replace(user, name=user_name(user.name))
        if self.read_user(sql, user.name):
            raise Conflict(f"There is a user {user.name!r} already.")
        self.write_user(sql, user, password_hash, by)
        return user

    def add_user(self, user: User, password: str, *, by: str) -> User:
        """Adds a user, who gets nothing of a removed user of the same name. Raises Conflict if the name is taken."""
        hashed, name = hash_password(password), user_name(user.name)

        def add(sql: Sql) -> tuple[User, set[str]]:
            # An application may have started more runs for the old user since the removal.
            is_reused = not self.read_user(sql, name) and removals.was_removed(sql, "user", name)
            spellings = self._end_name(sql, name, by) if is_reused else set()
            return self.insert_user(sql, user, hashed, by), spellings

        added, spellings = self.store.db.write(add)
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

        def change(sql: Sql) -> User:
            _expected(name, version).require(sql)
            record = self._existing(sql, name)
            given = {"tier": tier, "admin": admin, "agents": agents}
            user = User.of(name, record | {key: value for key, value in given.items() if value is not None})
            if record["admin"] and not user.admin:
                self._require_another_admin(sql, name)
            self.write_user(sql, user, hashed or record["password"], by, **({"new_password": True} if hashed else {}))
            return user

        return self.store.db.write(change)

    def remove_user(self, name: str, *, by: str, version: str | None = None) -> None:
        """Removes a user with every token that acts for them, and cancels their open runs."""
        name = user_name(name)

        def remove(sql: Sql) -> set[str]:
            _expected(name, version).require(sql)
            if self._existing(sql, name)["admin"]:
                self._require_another_admin(sql, name)
            return self._end_name(sql, name, by)

        for spelling in self.store.db.write(remove):
            removal.cancel_runs(self.store, "user", spelling, by)

    def _end_name(self, sql: Sql, name: str, by: str) -> set[str]:
        """Removes the user and their tokens, and cuts the name off from its runs. Returns its spellings."""
        tokens = {token.id: token.user for token in self._tokens(sql) if token.user and _folded(token.user) == name}
        gone = [Change("user", name)] if self.read_user(sql, name) else []
        if gone := gone + [Change("token", token_id) for token_id in tokens]:
            self.store.write_changes(sql, gone, by)
        for spelling in (spellings := {name, *tokens.values()}):
            removal.stop_runs(self.store, sql, "user", spelling, by)
            removal.detach_user(sql, spelling)
        return spellings

    def _require_another_admin(self, sql: Sql, name: str) -> None:
        if not any(user.admin and user.name != name for user in self.read_users(sql)):
            raise Conflict(f"{name} is the only admin. Make someone else one first.")

    def _tokens(self, sql: Sql) -> list[Token]:
        return sorted(map(Token.of, self.store.read_records(sql, "token").values()), key=lambda token: token.name)

    def tokens(self) -> list[Token]:
        """Every token that has not been revoked, by name. Those that have expired are among them."""
        return self.store.db.read(self._tokens)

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

        def create(sql: Sql) -> None:
            if any(token.name in (other.name, other.id) for other in self._tokens(sql)):
                raise Conflict(f"There is a token named {token.name!r} already. Revoke it, or choose another name.")
            if token.scope == "user":
                self._existing(sql, values["user"])
            shown = {key: value for key, value in values.items() if value and key != "id" and "created" not in key}
            self.store.write_changes(sql, [Change("token", token.id, values | {"digest": digest(bearer)}, shown)], by)

        self.store.db.write(create)
        return token, bearer

    def revoke_token(self, name: str, *, by: str) -> Token:
        """Ends a token, given its name or id."""
        token = self.token(name)
        self.store.change(Change("token", token.id), by=by)
        return token

    def _live_record(self, sql: Sql, token_id: str) -> JsonObject | None:
        record: JsonObject | None = self.store.read_records(sql, "token", token_id).get(token_id)
        return None if record and record["expires_at"] and record["expires_at"] <= now() else record

    def is_live(self, sql: Sql, token: Token) -> bool:
        """Whether a token that was let in has neither been revoked nor expired since."""
        return self._live_record(sql, token.id) is not None

    def read_token(self, sql: Sql, bearer: str) -> Token | None:
        if not (found := _BEARER.fullmatch(bearer)):
            return None
        record = self._live_record(sql, f"token_{found[1]}")
        return Token.of(record) if record and hmac.compare_digest(record["digest"], digest(bearer)) else None

    async def atoken(self, bearer: str) -> Token | None:
        """The live token that a bearer stands for. It costs one small read, and so sees a revocation at once."""
        return await self.store.db.aread(lambda sql: self.read_token(sql, bearer))
