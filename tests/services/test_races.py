"""What reads and then writes stays right when two processes do it at once, on both databases."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from sayso import load
from sayso.core.errors import Forbidden, SaysoError
from sayso.core.threads import block
from sayso.services import idempotency, inbox, sessions, tokens, users, verification
from sayso.services.principal import Principal
from sayso.services.users import User
from sayso.store.repositories.damage import StoredRun
from sayso.store.repositories.user_cache import DECISIONS
from tests.server.accounts import admin
from tests.server.kit import PASSWORD, hashed

ROUNDS = range(10)


@pytest.fixture
def projects(tmp_path, location, monkeypatch):
    """Two projects on one store, as two processes would have it. Passwords are not hashed again."""
    for module in (users, sessions):
        monkeypatch.setattr(module, "hash_password", hashed)
    with ExitStack() as stack:
        both = [stack.enter_context(load(tmp_path, store=location)) for _ in range(2)]
        for each in both:
            sessions.has_admin(each.runtime)
        yield both


def race(projects, work):
    """Runs `work(project, number)` for each project at once. Returns the results, with the name of each error."""
    start = threading.Barrier(len(projects))

    def attempt(number):
        start.wait()
        try:
            return work(projects[number], number)
        except SaysoError as error:
            return type(error).__name__

    with ThreadPoolExecutor(len(projects)) as pool:
        return list(pool.map(attempt, range(len(projects))))


def test_two_admins_cannot_both_step_down(projects):
    first, names = projects[0], ["ann", "bob"]
    for name in names:
        users.add(first, admin(first.runtime), User(name=name), PASSWORD)
    for _ in ROUNDS:
        for name in names:
            users.change(first, admin(first.runtime), name, admin=True)
        results = race(
            projects, lambda project, n: users.change(project, admin(project.runtime), names[n], admin=False)
        )
        assert results.count("Conflict") == 1


def test_two_links_make_one_first_admin(projects):
    codes = [sessions.new_setup_code(each.runtime) for each in projects]
    results = race(
        projects, lambda project, n: sessions.create_first_admin(project.runtime, codes[n], f"a{n}", PASSWORD)
    )
    assert results.count("Forbidden") == 1
    assert len(users.listing(projects[0].runtime, admin(projects[0].runtime))) == 1


def test_a_name_goes_to_one_user_and_to_one_token(projects):
    for name in map("name{}".format, ROUNDS):
        added = race(
            projects, lambda each, _, name=name: users.add(each, admin(each.runtime), User(name=name), PASSWORD)
        )
        made = race(projects, lambda each, _, name=name: tokens.create(each, admin(each.runtime), name, metrics=True))
        assert (added.count("Conflict"), made.count("Conflict")) == (1, 1)


def test_an_idempotency_key_has_one_first_request(projects):
    def claim(project, key):
        return block(idempotency.record_for(project.runtime, admin(project.runtime), key, "POST").claim("body"))

    for key in map(str, ROUNDS):
        assert sorted(race(projects, lambda project, _, key=key: claim(project, key))) == [False, True]


def test_no_decision_is_lost_from_a_users_list(projects):
    def remember(project, call_id):
        block(inbox.remember_decision(project.runtime, Principal(project.runtime.store, User(name="ann")), call_id))

    for each in ROUNDS:
        race(projects, lambda project, n, each=each: remember(project, f"call_{each}_{n}"))
    assert len(projects[0].runtime.store.read(lambda tx: DECISIONS.get(tx, "ann"))) == 2 * len(ROUNDS)


def test_a_burst_of_wrong_passwords_gets_five_guesses(projects, monkeypatch):
    monkeypatch.setattr(sessions, "matches", lambda *_: False)
    results = race(projects * 6, lambda project, _: sessions.sign_in(project.runtime, "ann", "a guess", "192.0.2.1"))
    assert sorted(results) == ["NotSignedIn"] * 5 + ["TooManyAttempts"] * 7


def test_a_change_of_password_does_not_undo_a_reset_that_came_meanwhile(projects, monkeypatch):
    first, second = projects
    ann = Principal(first.runtime.store, users.add(first, admin(first.runtime), User(name="ann"), PASSWORD).user)

    def hash_during_a_reset(password):
        users.change(second, admin(second.runtime), "ann", password="the admin's choice")
        return hashed(password)

    monkeypatch.setattr(sessions, "hash_password", hash_during_a_reset)
    with pytest.raises(Forbidden):
        sessions.change_password(first.runtime, ann, PASSWORD, "the thief's choice", "192.0.2.1")
    assert sessions.sign_in(first.runtime, "ann", "the admin's choice", "192.0.2.1")


def test_pages_that_meet_damage_lose_no_problem_and_stop_no_other_writer(projects, monkeypatch):
    monkeypatch.setattr(StoredRun, "read", lambda tx, run_id: SimpleNamespace(faults={1: "was changed"}))
    runtime, alone, write = projects[0].runtime, [], verification._write
    monkeypatch.setattr(verification, "_write", lambda tx, result: (alone.append(tx.alone), write(tx, result)))

    def view(project, run_id):
        verification.damage_of(project.runtime, admin(project.runtime), [run_id], recheck=[run_id])

    for each in ROUNDS:
        race(projects, lambda project, n, each=each: view(project, f"run_{each}{n}"))
    assert len(verification.latest(runtime, admin(runtime)).problems) == 2 * len(ROUNDS)
    assert set(alone) == {runtime.store.is_embedded}  # on SQLite, every writer is alone
