"""Values that expire."""

import pytest

from sayso import StoreError
from sayso.store.repositories import cache, user_cache
from sayso.store.repositories.cache import EncryptedNamespace, Namespace
from sayso.store.repositories.user_cache import REQUESTS, RESULTS, IdempotentRequest, name_for
from tests.store.repositories.kit import race

NUMBERS, TEXTS = Namespace("numbers", int), EncryptedNamespace("texts", str)


def rows(store):
    return store.read(lambda tx: tx.execute("SELECT * FROM cache").fetchall())


def test_a_value_has_its_type_its_namespace_and_its_lifetime(runtime):
    store, request = runtime.store, IdempotentRequest("digest", 5)
    store.write(
        lambda tx: [REQUESTS.put(tx, "a", request, 60), NUMBERS.put(tx, "a", 0, 60), NUMBERS.put(tx, "b", 1, 0)]
    )
    assert store.read(lambda tx: [REQUESTS.get(tx, "a"), NUMBERS.get(tx, "a"), NUMBERS.get(tx, "b")]) == [
        request,
        0,
        None,
    ]
    assert store.write(lambda tx: [NUMBERS.add(tx, name, 7, 60) for name in "abc"]) == [False, True, True]
    store.write(NUMBERS.clear)
    assert store.read(lambda tx: [REQUESTS.get(tx, "a"), NUMBERS.get(tx, "a")]) == [request, None]


def test_of_two_that_add_a_value_one_wins(open_runtime):
    assert race(open_runtime, lambda tx, number: NUMBERS.add(tx, str(number), 1, 60)) == [[False, True]] * 15


def test_an_encrypted_value_cannot_be_read_in_the_database_or_moved_to_another_name(runtime):
    store = runtime.store
    store.write(lambda tx: TEXTS.put(tx, store.key(tx), "a", "private", 60))
    assert store.read(lambda tx: TEXTS.get_all(tx, store.key(tx))) == {"a": "private"}
    assert "private" not in str(rows(store))
    store.write(lambda tx: tx.execute("UPDATE cache SET name = 'b'"))
    with pytest.raises(StoreError, match="texts b was changed or moved"):
        store.read(lambda tx: TEXTS.get(tx, store.key(tx), "b"))


def test_maintenance_deletes_all_that_has_expired_batch_by_batch(runtime, monkeypatch):
    monkeypatch.setattr(cache, "SWEEP_BATCH", 2)
    runtime.store.write(lambda tx: [NUMBERS.put(tx, str(each), each, -1 if each else 60) for each in range(6)])
    runtime.store.maintain()
    assert [name for _, name, *_ in rows(runtime.store)] == ["0"]


def test_a_users_values_are_deleted_and_no_others(runtime):
    store = runtime.store
    store.write(lambda tx: [RESULTS.put(tx, store.key(tx), name_for(user, 1), {}, 60) for user in ("u1", "u2", None)])
    store.write(lambda tx: user_cache.delete_all(tx, "u1"))
    assert set(store.read(lambda tx: RESULTS.get_all(tx, store.key(tx)))) == {name_for("u2", 1), name_for(None, 1)}
