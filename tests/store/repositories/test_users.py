"""Stored users."""

from dataclasses import replace

from sayso.core.values import Tier
from sayso.store.repositories import users
from sayso.store.repositories.users import Account, User
from tests.store.repositories.kit import race


def test_an_account_comes_back_as_it_was_and_any_change_is_a_new_version(runtime):
    store, user = runtime.store, User(name="zoë", tier=Tier.EDITOR, agents=("a", "b"))
    changes = [{"admin": True}, {"tier": Tier.READER}, {"agents": ()}]
    accounts = [
        Account(user, "hash"),
        Account(user, "other"),
        *(Account(replace(user, **each), "hash") for each in changes),
    ]
    assert store.write(lambda tx: users.insert(tx, accounts[-1]))
    for account in accounts:
        store.write(lambda tx, account=account: users.update(tx, account))
        assert store.read(users.list_all) == [account]
        assert store.read(users.has_admin) is account.user.admin
        assert not store.read(lambda tx: users.has_admin(tx, other_than="zoë"))
    assert len({account.version for account in accounts}) == len(accounts)
    assert "hash" not in repr(accounts[0])


def test_of_two_that_add_a_name_one_wins(open_runtime):
    won = race(open_runtime, lambda tx, number: users.insert(tx, Account(User(name=f"u{number}"), "hash")))
    assert won == [[False, True]] * 15
