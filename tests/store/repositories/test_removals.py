"""Removing a user or an agent flags their runs, on both databases."""

import pytest

from sayso import Agent
from sayso.runtime import removal
from sayso.services import users
from sayso.store.repositories import listings, removals
from sayso.store.repositories.users import Account, User
from sayso.testing import ScriptedModel
from tests.server.accounts import admin


@pytest.fixture
def runs(runtime):
    """A run of the removed agent `old`, one of the removed user `u1`, and one of neither."""
    made = [
        Agent(ScriptedModel("Hello."), name=agent, runtime=runtime).run("Hi", user=user).id
        for agent, user in (("old", "u2"), ("kept", "u1"), ("kept", "u2"))
    ]
    store = runtime.store
    removal.remove_agent(store, "old", by="test")
    store.db.write(lambda sql: removal.detach_user(sql, "u1"))
    return made


def test_a_run_loses_only_the_party_that_was_removed(runtime, runs):
    store, states = runtime.store, [runtime.store.state(run) for run in runs]
    callers = store.db.read(lambda sql: [removals.present_caller(sql, state) for state in states])
    assert [(each.agent, each.user) for each in callers] == [(None, "u2"), ("kept", None), ("kept", "u2")]
    assert store.db.read(removals.agents_with_runs) == ["kept"]
    assert store.db.read(lambda sql: [removals.was_removed(sql, "agent", n) for n in ("old", "kept")]) == [True, False]
    present = listings.Filter(present_user=True, present_agent=True)
    assert store.read(lambda tx: listings.runs(tx, present)) == runs[2:]


def test_a_crash_just_after_a_users_removal_leaves_nothing_to_run(open_runtime, shop, monkeypatch):
    runtime = open_runtime(tools=[shop])
    runtime.store.write(lambda tx: users.insert_account(runtime.store, tx, Account(User(name="ann"), "hash"), "test"))
    approved, waiting, other = (
        runtime.call("refund", {"order": "A", "cents": 1}, role="operator", user=user) for user in ("ann", "ann", "bob")
    )
    runtime.approve(approved.id, by="dana")
    monkeypatch.setattr(removal, "cancel_runs", lambda *_: None)  # the process is gone by then
    users.remove(runtime, admin(runtime), "ann")
    assert (runtime.resume(approved.run_id).status, shop.done) == ("cancelled", [])
    runtime.maintain()
    assert [runtime.get_call(each.id).status for each in (waiting, other)] == ["cancelled", "pending"]
