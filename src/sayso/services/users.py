"""Managing the users who sign in. Only admins may.

Every change is in the worklog, and holds in every process from the next request. Each is a transaction that runs
alone, so that the check for another admin cannot race. A function that takes a `version` raises Conflict if the user
has changed since that version was read.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sayso.core.errors import Conflict, NotFound, nearest
from sayso.core.events import Changed
from sayso.core.values import Tier
from sayso.project import Project
from sayso.runtime import Runtime, removal
from sayso.services.names import normalized, user_name
from sayso.services.passwords import hash_password
from sayso.services.principal import Principal
from sayso.store import Store, Transaction
from sayso.store.repositories import removals, versions
from sayso.store.repositories import tokens as stored_tokens
from sayso.store.repositories import users as stored_users
from sayso.store.repositories.users import Account
from sayso.store.repositories.users import User as User


@dataclass(frozen=True)
class UserDetails:
    """A user, with the version of their account."""

    user: User
    version: str

    @classmethod
    def of(cls, account: Account) -> "UserDetails":
        return cls(account.user, account.version)


def listing(runtime: Runtime, principal: Principal) -> list[UserDetails]:
    """Return every user, in order of name."""
    principal.require_admin()
    return [UserDetails.of(account) for account in runtime.store.read(stored_users.list_all)]


def get(runtime: Runtime, principal: Principal, name: str) -> UserDetails:
    """Return a user by name."""
    principal.require_admin()
    name = user_name(name)
    return UserDetails.of(runtime.store.read(lambda tx: require_account(tx, name)))


def add(project: Project, principal: Principal, user: User, password: str) -> UserDetails:
    """Add a user, who gets nothing of a removed user of the same name. Raises Conflict if the name is taken."""
    principal.require_admin()
    store, by = project.runtime.store, principal.name
    agents, password_hash = _known_agents(project, user.agents), hash_password(password)
    account = Account(replace(user, name=user_name(user.name), agents=agents), password_hash)
    name = account.user.name

    def write(tx: Transaction) -> set[str]:
        # An application may have started more runs for the old user since the removal.
        is_reused = not stored_users.get(tx, name) and removals.was_removed(tx, "user", name)
        spellings = _retire_name(store, tx, name, by) if is_reused else set()
        insert_account(store, tx, account, by)
        return spellings

    for spelling in store.write(write):
        removal.cancel_runs(store, "user", spelling, by)
    return UserDetails.of(account)


def change(
    project: Project,
    principal: Principal,
    name: str,
    *,
    tier: str | None = None,
    admin: bool | None = None,
    agents: Sequence[str] | None = None,
    password: str | None = None,
    version: str | None = None,
) -> UserDetails:
    """Change what is given. A new password signs the user out everywhere. The only admin stays an admin."""
    principal.require_admin()
    store, new_agents = project.runtime.store, None if agents is None else _known_agents(project, agents)
    name, password_hash = user_name(name), None if password is None else hash_password(password)

    def write(tx: Transaction) -> Account:
        _require_version(tx, name, version)
        old = require_account(tx, name)
        user = replace(
            old.user,
            tier=old.user.tier if tier is None else Tier(tier),
            admin=old.user.admin if admin is None else admin,
            agents=old.user.agents if new_agents is None else new_agents,
        )
        if old.user.admin and not user.admin:
            _require_another_admin(tx, name)
        return update_account(store, tx, old, user, password_hash, principal.name)

    return UserDetails.of(store.write(write))


def remove(runtime: Runtime, principal: Principal, name: str, *, version: str | None = None) -> User:
    """Remove a user with every token that acts for them, and cancel their open runs. Returns who they were."""
    principal.require_admin()
    store, name = runtime.store, user_name(name)

    def write(tx: Transaction) -> tuple[User, set[str]]:
        _require_version(tx, name, version)
        user = require_account(tx, name).user
        if user.admin:
            _require_another_admin(tx, name)
        return user, _retire_name(store, tx, name, principal.name)

    removed, spellings = store.write(write)
    for spelling in spellings:
        removal.cancel_runs(store, "user", spelling, principal.name)
    return removed


def require_account(tx: Transaction, name: str) -> Account:
    """Return an account, or raise NotFound. For other services, within their transactions."""
    if (account := stored_users.get(tx, name)) is None:
        names = [each.user.name for each in stored_users.list_all(tx)]
        raise NotFound(f"There is no user {name!r}.{nearest(name, names)}")
    return account


def insert_account(store: Store, tx: Transaction, account: Account, by: str) -> None:
    """Store and log a new account, or raise Conflict. For other services, within their transactions."""
    user = account.user
    if not stored_users.insert(tx, account):
        raise Conflict(f"There is a user {user.name!r} already.")
    store.log(tx, [Changed(what="user", name=user.name, by=by, value=user.rights())])


def update_account(
    store: Store, tx: Transaction, old: Account, user: User, password_hash: str | None, by: str
) -> Account:
    """Store and log a change to an account. For other services, within their transactions."""
    account = Account(user, password_hash or old.password_hash)
    stored_users.update(tx, account)
    logged = user.rights() | ({"new_password": True} if password_hash else {})
    store.log(tx, [Changed(what="user", name=user.name, by=by, value=logged)])
    return account


def _known_agents(project: Project, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted({project.agents.require_known(name) for name in names if name}))


def _require_version(tx: Transaction, name: str, version: str | None) -> None:
    account = stored_users.get(tx, name)
    versions.require(version, account.version if account else versions.ABSENT, f"The user {name!r}")


def _require_another_admin(tx: Transaction, name: str) -> None:
    if not stored_users.has_admin(tx, other_than=name):
        raise Conflict(f"{name} is the only admin. Make someone else one first.")


def _retire_name(store: Store, tx: Transaction, name: str, by: str) -> set[str]:
    """Delete the account and the tokens of this name, and cut the name off from its runs.

    Returns each spelling of the name, since an agent's token keeps its user's name as it was typed.
    """
    tokens = {each.id: each.user for each in stored_tokens.list_all(tx) if each.user and normalized(each.user) == name}
    deleted = [("user", name)] if stored_users.delete(tx, name) else []
    deleted += [("token", token_id) for token_id in tokens if stored_tokens.delete(tx, token_id)]
    if deleted:
        store.log(tx, [Changed(what=what, name=each, by=by, removed=True) for what, each in deleted])
    spellings = {name, *tokens.values()}
    for spelling in spellings:
        removal.stop_runs(store, tx, "user", spelling, by)
        removal.detach_user(tx, spelling)
    return spellings
