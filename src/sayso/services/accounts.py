"""Who gets in: users and tokens, kept in the store so that every process agrees on them."""

import re
import secrets
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256

from sayso.core.errors import ConfigError, Conflict, NotFound, nearest
from sayso.core.events import Changed
from sayso.core.json import JsonObject, well_formed
from sayso.core.values import Tier, moment, now, require_text, seconds
from sayso.runtime import removal
from sayso.services.passwords import hash_password
from sayso.store import Store, Transaction
from sayso.store.repositories import removals, tokens, users, versions
from sayso.store.repositories.tokens import Token
from sayso.store.repositories.users import Account, User

LONGEST_LIFE = 100 * 365 * 86400
_BEARER = re.compile(r"sayso_([0-9a-f]{16})_[A-Za-z0-9_-]{43}")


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


def _require_version(tx: Transaction, name: str, version: str | None) -> None:
    account = users.get(tx, name)
    versions.require(version, account.version if account else versions.ABSENT, f"The user {name!r}")


class Accounts:
    """Users and tokens. Every change is in the worklog, and holds in every process from the next request."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def users(self) -> list[User]:
        """Every user, by name."""
        return [account.user for account in self.store.read(users.list_all)]

    def account(self, name: str) -> Account:
        """A user's account by name. Raises NotFound."""
        name = user_name(name)
        return self.store.read(lambda tx: self._existing(tx, name))

    def user(self, name: str) -> User:
        """A user by name. Raises NotFound."""
        return self.account(name).user

    def _existing(self, tx: Transaction, name: str) -> Account:
        if (account := users.get(tx, name)) is None:
            names = [each.user.name for each in users.list_all(tx)]
            raise NotFound(f"There is no user {name!r}.{nearest(name, names)}")
        return account

    def _log(self, tx: Transaction, by: str, *changes: Changed) -> None:
        require_text("`by`", by)
        self.store.log(tx, changes)

    def insert_user(self, tx: Transaction, user: User, password_hash: str, by: str) -> User:
        user = replace(user, name=user_name(user.name))
        if not users.insert(tx, Account(user, password_hash)):
            raise Conflict(f"There is a user {user.name!r} already.")
        self._log(tx, by, Changed(what="user", name=user.name, by=by, value=user.rights()))
        return user

    def add_user(self, user: User, password: str, *, by: str) -> User:
        """Adds a user, who gets nothing of a removed user of the same name. Raises Conflict if the name is taken."""
        hashed, name = hash_password(password), user_name(user.name)

        def add(tx: Transaction) -> tuple[User, set[str]]:
            # An application may have started more runs for the old user since the removal.
            is_reused = not users.get(tx, name) and removals.was_removed(tx, "user", name)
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
            _require_version(tx, name, version)
            old = self._existing(tx, name)
            user = replace(
                old.user,
                tier=old.user.tier if tier is None else Tier(tier),
                admin=old.user.admin if admin is None else admin,
                agents=old.user.agents if agents is None else tuple(agents),
            )
            if old.user.admin and not user.admin:
                self._require_another_admin(tx, name)
            users.update(tx, Account(user, hashed or old.password_hash))
            shown = user.rights() | ({"new_password": True} if hashed else {})
            self._log(tx, by, Changed(what="user", name=name, by=by, value=shown))
            return user

        return self.store.write(change)

    def remove_user(self, name: str, *, by: str, version: str | None = None) -> None:
        """Removes a user with every token that acts for them, and cancels their open runs."""
        name = user_name(name)

        def remove(tx: Transaction) -> set[str]:
            _require_version(tx, name, version)
            if self._existing(tx, name).user.admin:
                self._require_another_admin(tx, name)
            return self._end_name(tx, name, by)

        for spelling in self.store.write(remove):
            removal.cancel_runs(self.store, "user", spelling, by)

    def _end_name(self, tx: Transaction, name: str, by: str) -> set[str]:
        """Removes the user and their tokens, and cuts the name off from its runs. Returns its spellings."""
        theirs = {token.id: token.user for token in tokens.list_all(tx) if token.user and _folded(token.user) == name}
        gone = [("user", name)] if users.delete(tx, name) else []
        gone += [("token", token_id) for token_id in theirs if tokens.delete(tx, token_id)]
        if gone:
            self._log(tx, by, *(Changed(what=what, name=each, by=by, removed=True) for what, each in gone))
        for spelling in (spellings := {name, *theirs.values()}):
            removal.stop_runs(self.store, tx, "user", spelling, by)
            removal.detach_user(tx, spelling)
        return spellings

    def _require_another_admin(self, tx: Transaction, name: str) -> None:
        if not users.has_admin(tx, other_than=name):
            raise Conflict(f"{name} is the only admin. Make someone else one first.")

    def tokens(self) -> list[Token]:
        """Every token that has not been revoked, by name. Those that have expired are among them."""
        return self.store.read(tokens.list_all)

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
        times: JsonObject = {key: moment(values[key]) if values[key] else None for key in ("created_at", "expires_at")}
        token, bearer = Token(**values | times), f"sayso_{values['id'][6:]}_{secrets.token_urlsafe(32)}"

        def create(tx: Transaction) -> None:
            require_text("`by`", by)
            if not tokens.insert(tx, token, digest(bearer)):
                raise Conflict(f"There is a token named {token.name!r} already. Revoke it, or choose another name.")
            if token.scope == "user":
                self._existing(tx, values["user"])
            shown = {key: value for key, value in values.items() if value and key != "id" and "created" not in key}
            self._log(tx, by, Changed(what="token", name=token.id, by=by, value=shown))

        self.store.write(create)
        return token, bearer

    def revoke_token(self, name: str, *, by: str) -> Token:
        """Ends a token, given its name or id."""
        token = self.token(name)

        def revoke(tx: Transaction) -> None:
            if tokens.delete(tx, token.id):
                self._log(tx, by, Changed(what="token", name=token.id, by=by, removed=True))

        self.store.write(revoke)
        return token

    def is_live(self, tx: Transaction, token: Token) -> bool:
        """Whether a token that was let in has neither been revoked nor expired since."""
        return tokens.is_live(tx, token.id)

    def read_token(self, tx: Transaction, bearer: str) -> Token | None:
        if not (found := _BEARER.fullmatch(bearer)):
            return None
        return tokens.authenticate(tx, f"token_{found[1]}", digest(bearer))

    async def atoken(self, bearer: str) -> Token | None:
        """The live token that a bearer stands for. It costs one small read, and so sees a revocation at once."""
        return await self.store.aread(lambda tx: self.read_token(tx, bearer))
