"""The worklog proves itself."""

import json
from pathlib import Path

import pytest

from sayso import ConfigError, Runtime, StoreError
from sayso.store.audit.entries import digest_of, link
from sayso.store.audit.export import export, public_keys, verify_export
from sayso.store.audit.verify import verify
from sayso.store.keys import Key
from sayso.testing import call
from tests.kit import pass_time, scripted, statuses, whole_log


@pytest.fixture
def logged(open_runtime, shop):
    """Three runs, each under a checkpoint of its own. The second one's id."""
    runtime = open_runtime()
    for user in ("u1", "u2", "u3"):
        scripted(runtime, [shop], call("add_note", text=f"private to {user}"), "Done").run(
            "Note", user=user, conversation="c"
        )
        runtime.close()
    return runtime, runtime.runs(user="u2")[0].id


def tamper(runtime, *statements, run=None):
    for statement in statements:
        runtime.store.db.write(lambda sql, s=statement: sql.execute(s, (run,) * s.count("?")) and None)


def test_an_untouched_log_verifies_by_its_own_key_only(logged):
    store = logged[0].store
    report = verify(store)
    assert (report.ok, report.runs, report.checkpoints, report.unsealed_events) == (True, 3, 3, 0)
    assert verify(store, f" {report.public_keys[0].upper()}\n").ok
    assert not verify(store, Key().public).ok
    with pytest.raises(ConfigError, match="64 hex"):
        verify(store, "nonsense")


REMOVE = ["DELETE FROM events WHERE run = ?", "DELETE FROM runs WHERE id = ?", "DELETE FROM calls WHERE run = ?"]


@pytest.mark.parametrize(
    ("statements", "told"),
    [
        (["UPDATE events SET data = replace(data, 'private', 'public') WHERE run = ?"], "changed content"),
        (["UPDATE events SET status = 'denied' WHERE run = ? AND type = 'ended'"], "changed or moved"),
        (["UPDATE events SET at = at + 1 WHERE run = ? AND seq = 3"], "changed or moved"),
        (["UPDATE events SET data = NULL WHERE run = ? AND seq = 4"], "no erasure is on record"),
        (["DELETE FROM events WHERE run = ? AND seq = 4"], "Event 4 of"),
        (["DELETE FROM events WHERE run = ? AND seq = 1"], "Event 1 of"),
        (["DELETE FROM events WHERE run = ? AND seq > 5"], "cut off"),
        ([f"UPDATE events SET seq = {b} WHERE run = ? AND seq = {a}" for a, b in [(4, 99), (5, 4), (99, 5)]], "moved"),
        (REMOVE, "was removed"),
        ([*REMOVE, "DELETE FROM checkpoints WHERE number = 2"], "removed or replaced"),
        (["DELETE FROM checkpoints WHERE number = 1"], "were removed"),
        (["DELETE FROM checkpoints"], "checkpoint that sealed"),
        (["UPDATE checkpoints SET body = replace(body, ?, 'run_x')"], "Checkpoint 2 was changed"),
        (["UPDATE runs SET user_id = 'nobody' WHERE id = ?"], "listings"),
        (["UPDATE runs SET kind = 'change' WHERE id = ?"], "listings"),
        (["DELETE FROM calls WHERE run = ?"], "listings"),
    ],
)
def test_tampering_is_found(logged, statements, told):
    runtime, run = logged
    tamper(runtime, *statements, run=run)
    assert any(told in problem for problem in verify(runtime.store).problems)
    with pytest.raises(StoreError, match="does not verify"):
        export(runtime.store, lambda line: None)


def test_a_rewritten_chain_is_found_even_after_it_was_sealed_again(logged):
    runtime, run = logged

    def rewrite(sql):
        last = b""
        for entry in runtime.store.events(run):
            digest = digest_of(data := entry.data.replace("private", "public"))
            last = link(last, entry[:7], digest)
            sql.execute(
                "UPDATE events SET data = ?, digest = ?, hash = ? WHERE run = ? AND seq = ?",
                (data, digest, last, run, entry.seq),
            )
        sql.execute("UPDATE runs SET head = ?, sealed = 0 WHERE id = ?", (last, run))

    runtime.store.db.write(rewrite)
    assert "rewritten" in verify(runtime.store).problems[0]
    runtime.store.seal()
    assert "rewritten" in verify(runtime.store).problems[0]


def exported(runtime):
    lines = []
    export(runtime.store, lines.append)
    return lines, public_keys(runtime.store)


def test_an_export_is_readable_and_verifies_offline(logged):
    lines, keys = exported(logged[0])
    assert [json.loads(line) for line in lines][4]["data"]["arguments"] == {"text": "private to u1"}
    assert verify_export(lines, keys).ok
    assert verify_export([line.replace("\n", "\r\n") for line in lines] + ["\n"], keys).ok
    assert not verify_export(lines, [Key().public]).ok


def test_every_change_to_an_export_is_found(logged):
    lines, keys = exported(logged[0])
    for at in range(len(lines)):
        before, line, after = lines[:at], lines[at], lines[at + 1 :]
        changes = [before + after, before, [*before, line, line, *after], [*before, line.replace("2", "3"), *after]]
        changes += (
            [[*before, "[1]", line, *after]] + [[*before, after[0], line, *after[1:]]] * len(after[:1]) if after else []
        )
        assert not any(verify_export(changed, keys).ok for changed in changes)
    assert not verify_export(lines[8:], keys).ok


def test_an_export_signed_by_another_store_is_refused(logged, shop, monkeypatch):
    keys = public_keys(logged[0].store)
    monkeypatch.setenv("SAYSO_KEY", Key().text)
    with Runtime("forged.db", tools=[shop]) as forger:
        forger.call("get_order", {"order": "A"})
        assert "not signed with this key" in verify_export(exported(forger)[0], keys).problems[0]


def test_erasing_a_user_removes_their_content_and_the_log_verifies(logged, shop, location):
    runtime, run = logged
    paused = scripted(runtime, [shop], call("refund", order="private to u2", cents=1)).run("Refund", user="u2")
    assert runtime.erase("u2", by="dana") == 2
    assert "u2" not in whole_log(runtime) and "private to u1" in whole_log(runtime)
    assert not any(b"private to u2" in file.read_bytes() for file in Path().glob("*.db*"))
    assert (runtime.get_run(run).erased, statuses(runtime.get_run(run)), runtime.runs(user="u2")) == (True, ["ok"], [])
    assert runtime.get_run(paused.id).status == "cancelled"
    assert (verify(runtime.store).ok, verify(runtime.store).erased_runs, verify_export(*exported(runtime)).ok) == (
        True,
        2,
        True,
    )
    (agent := scripted(runtime, [], "Hi")).run("Again", user="u2", conversation="c")
    assert len(agent.model.requests[0].messages) == 1


def test_retention_erases_only_runs_that_ended_long_ago(logged, open_runtime, shop, monkeypatch):
    runtime = open_runtime(retention="30d")
    waiting = scripted(runtime, [shop], call("refund", order="A", cents=1)).run("Refund")
    pass_time(monkeypatch, 31 * 86400)
    fresh = runtime.call("get_order", {"order": "A"})
    runtime.close()
    assert {run.id for run in runtime.runs() if not run.erased} == {waiting.id, fresh.run_id}
    assert verify(runtime.store).ok and "private" not in whole_log(runtime)
