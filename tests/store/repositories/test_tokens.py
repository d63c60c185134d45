"""Stored tokens."""

from dataclasses import replace

from sayso.core.values import moment, new_id, now
from sayso.store.repositories import tokens
from sayso.store.repositories.tokens import Token
from tests.store.repositories.kit import race

TOKEN = Token(id="token_1", name="app", scope="agent", agent="a", user="u", created_at=moment(1001), created_by="dana")


def test_a_token_authenticates_only_with_its_digest_and_until_it_expires(runtime):
    live = replace(TOKEN, expires_at=moment(now() + 60_000))
    expired = replace(TOKEN, id="token_2", name="old", expires_at=moment(now() - 1))
    assert runtime.store.write(lambda tx: [tokens.insert(tx, each, "right") for each in (live, expired)]) == [True] * 2
    attempts = [("token_1", "right"), ("token_1", "wrong"), ("token_2", "right"), ("token_3", "right")]
    assert runtime.store.read(lambda tx: [tokens.authenticate(tx, *each) for each in attempts]) == [
        live,
        None,
        None,
        None,
    ]
    assert runtime.store.read(tokens.list_all) == [live, expired]


def test_a_name_is_neither_anothers_name_nor_its_id(runtime):
    added = [TOKEN, replace(TOKEN, id="token_2"), replace(TOKEN, id="token_3", name="token_1")]
    assert runtime.store.write(lambda tx: [tokens.insert(tx, each, "digest") for each in added]) == [True, False, False]


def test_of_two_that_add_a_name_one_wins(open_runtime):
    won = race(open_runtime, lambda tx, n: tokens.insert(tx, replace(TOKEN, id=new_id("token"), name=str(n)), "digest"))
    assert won == [[False, True]] * 15
