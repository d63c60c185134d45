"""`verify` finds a change to any column that decides who sees a run."""

import gzip
from pathlib import Path

import pytest

from sayso import Runtime
from sayso.core.events import Changed
from sayso.runtime import removal
from sayso.store.audit import signed_columns
from sayso.store.audit.verify import verify
from sayso.testing import call
from tests.kit import scripted
from tests.store.test_formats import FIXTURES, KEY


def execute(runtime, statement, run=None):
    runtime.store.db.write(lambda sql: sql.execute(statement, (run,) * statement.count("?")) and None)


def assert_found(runtime, told):
    """Also once the next checkpoint has signed what is there now."""
    assert told in verify(runtime.store).problems[0]
    execute(runtime, "UPDATE runs SET sealed = 0")
    runtime.store.seal()
    assert told in verify(runtime.store).problems[0]


def remove_user(runtime, name):
    def remove(sql):
        runtime.store.log(sql, [Changed(what="user", name=name, by="dana", removed=True)])
        removal.detach_user(sql, name)

    runtime.store.db.write(remove)


@pytest.fixture
def runs(open_runtime, shop):
    """A sealed store, and the ids of ann's chat and of her keyed call that waits."""
    runtime = open_runtime(tools=[shop])
    agent = scripted(runtime, [shop], call("get_order", order="A"), "Done", "Hello", name="clerk", owner="acme")
    chat = agent.run("My PIN is 4711", user="ann", conversation="c")
    agent.run("Hi", user="bob", conversation="c")
    waiting = runtime.call("refund", {"order": "A", "cents": 1}, agent=agent, user="ann", key="k")
    runtime.store.seal()
    assert verify(runtime.store).ok
    return runtime, {"chat": chat.id, "call": waiting.run_id}


BOBS = "(SELECT thread FROM runs WHERE user_id = 'bob')"
CHANGES = {
    "at": "at + 1",
    "status": "'failed'",
    "seq": "seq + 1",
    "head": "(SELECT head FROM runs WHERE user_id = 'bob')",
    "erased": "1",
    "user_id": "'bob'",
    "kind": "'change'",
    "owner": "NULL",
    "agent": "'other'",
    "root": "id",
    "background": "1",
    "turn": "0",
    "thread": BOBS,
    "request": "'other'",
    "key": "'other'",
}


def test_every_column_of_runs_is_accounted_for(runtime):
    embedded = runtime.store.db.driver.embedded
    source = "SELECT name FROM pragma_table_info('runs')" if embedded else COLUMNS_ON_POSTGRES
    columns = {name for (name,) in runtime.store.db.read(lambda sql: sql.execute(source).fetchall())}
    assert columns == {*signed_columns.CHECKED, *signed_columns.UNCHECKED}, (
        "say in store/audit/signed_columns.py how a new column is verified"
    )
    assert {*CHANGES, *signed_columns.REMOVED, "id"} == signed_columns.CHECKED


COLUMNS_ON_POSTGRES = "SELECT column_name::text FROM information_schema.columns WHERE table_name = 'runs'"


@pytest.mark.parametrize("column", CHANGES)
def test_a_changed_column_is_found(runs, column):
    runtime, ids = runs
    execute(runtime, f"UPDATE runs SET {column} = {CHANGES[column]} WHERE id = ?", ids["chat"])
    assert f"runs.{column}" in verify(runtime.store).problems[0]
    assert_found(runtime, ids["chat"])


@pytest.mark.parametrize(
    ("statement", "told"),
    [
        ("UPDATE runs SET key = NULL WHERE id = ?", "runs.key"),
        (f"UPDATE runs SET thread = {BOBS}, turn = 1 WHERE id = ?", "runs.thread"),
        ("UPDATE runs SET user_removed = 1, key = NULL WHERE id = ?", "no removal is on record"),
        ("UPDATE calls SET run = (SELECT id FROM runs WHERE user_id = 'bob') WHERE run = ?", "calls"),
        ("UPDATE calls SET expires = NULL WHERE run = ?", "calls"),
        ("UPDATE conversations SET user_id = 'bob'", "conversations.user_id"),
        ("UPDATE conversations SET owner = 'other'", "conversations.owner"),
        ("UPDATE conversations SET agent = 'other'", "conversations.agent"),
        ("UPDATE conversations SET key = NULL", "conversations.key"),
        ("UPDATE conversations SET turns = 0", "conversations.turns"),
        ("DELETE FROM conversations", "conversations"),
    ],
)
def test_other_changes_to_the_listings_are_found(runs, statement, told):
    runtime, ids = runs
    execute(runtime, statement, ids["call"])
    assert_found(runtime, told)


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ("owner = NULL", "owner"),
        ("user_id = 'bob'", "user_id"),
        (f"thread = {BOBS}", "thread"),
        ("erased = 0", "erased"),
    ],
)
def test_an_erased_run_is_still_covered(runs, change, told):
    runtime, ids = runs
    runtime.erase("ann")
    assert verify(runtime.store).ok
    execute(runtime, f"UPDATE runs SET {change} WHERE id = ?", ids["chat"])
    assert_found(runtime, f"runs.{told}")


@pytest.mark.parametrize(
    ("statement", "told"),
    [
        ("UPDATE runs SET user_removed = 0 WHERE id = ?", "runs.user_removed"),
        ("UPDATE runs SET agent_removed = 0 WHERE id = ?", "runs.agent_removed"),
        ("UPDATE conversations SET first_turn = 1", "conversations.first_turn"),
    ],
)
def test_a_removed_names_runs_cannot_be_handed_to_the_next_of_that_name(runs, statement, told):
    runtime, ids = runs
    remove_user(runtime, "ann")
    removal.remove_agent(runtime.store, "clerk", "dana")
    assert verify(runtime.store).ok
    runtime.store.seal()
    assert verify(runtime.store).ok
    execute(runtime, statement, ids["chat"])
    assert_found(runtime, told)


def test_no_guess_at_an_erased_runs_conversation_can_be_tested():
    group, row = signed_columns.SIGNED[1], {"thread": "guess", "request": None}
    assert len({group.digest(row, salt) for salt in ("one", "another", None)}) == 3


@pytest.mark.parametrize("opened_with_key", [True, False])
def test_runs_of_format_1_are_covered(monkeypatch, opened_with_key):
    Path("old.db").write_bytes(gzip.decompress((FIXTURES / "1.db.gz").read_bytes()))
    if opened_with_key:
        monkeypatch.setenv("SAYSO_KEY", KEY.text)
    with Runtime("old.db") as runtime:
        assert verify(runtime.store, KEY.public).problems == []
        if not opened_with_key:
            monkeypatch.setenv("SAYSO_KEY", KEY.text)
            runtime.store.seal()
        execute(runtime, "UPDATE runs SET key = 'other' WHERE status = 'paused'")
        assert_found(runtime, "runs.key")
