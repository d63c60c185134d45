"""The index finds exactly what searching for each secret in turn would."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.core.secret_index import MOST_LISTED, SecretIndex

LETTERS = 'ab1-é"\n'


def index_of(secrets, tag=0):
    index = SecretIndex()
    for secret in secrets:
        index.add(secret, tag)
    return index


def random_secrets(seed, count, shortest, longest):
    chance = random.Random(seed)
    return ["".join(chance.choices(LETTERS, k=chance.randint(shortest, longest))) for _ in range(count)]


SECRETS = random_secrets(1, 400, 4, 40)
SAVED = SecretIndex.from_bytes(index_of(SECRETS).to_bytes())


@given(st.lists(st.sampled_from(SECRETS) | st.text(LETTERS, max_size=9), max_size=6), st.integers(0, 3))
def test_it_agrees_with_a_plain_search(pieces, cut):
    text = "".join(pieces)[cut:]
    assert SAVED.find(text) == {secret for secret in SECRETS if secret in text}


@pytest.mark.parametrize("length", range(4, 26))
def test_a_secret_is_found_at_every_alignment_and_at_both_ends(length):
    secrets = [f"{number:0{length}}" for number in range(MOST_LISTED + 1)]
    index = index_of(secrets)
    assert secrets[7].encode() not in index.to_bytes()
    for before in range(9):
        for after in (0, 1, 8):
            assert index.find("x" * before + secrets[7] + "x" * after) == {secrets[7]}
    assert index.find(secrets[7][:-1]) == index.find("") == set()


@pytest.mark.parametrize("others", [0, 100])
def test_a_secret_stays_until_each_that_added_it_has_removed_it(others):
    index, secret = SecretIndex(), "the-same-secret-value"
    for tag in (1, 1, 2):
        index.add(secret, tag)
    for other in random_secrets(2, others, 20, 30):
        index.add(other, 0)
    found = []
    for tag in (3, 1, 1, 2):
        index.remove(secret, tag)
        found.append([bool(index.find(secret, tags)) for tags in ([1], [2], [0, 3], None)])
    assert found == [[True, True, False, True]] * 2 + [[False, True, False, True], [False] * 4]


@pytest.mark.parametrize(("mine", "theirs"), [(3, 3), (3, 200), (200, 3), (200, 200)])
def test_a_merge_loses_nothing(mine, theirs):
    first, second = random_secrets(3, mine, 15, 20), random_secrets(4, theirs, 9, 30)
    index = index_of(first)
    index.merge(index_of(second))
    assert index.find(" ".join(first + second)) == {*first, *second}
