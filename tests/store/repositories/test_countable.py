"""SQLite lets any column hold any type. One such event stops neither sealing, nor closing, nor a listing."""

import pytest

from sayso import Rule, Runtime
from sayso.store.audit.entries import COLUMNS
from sayso.store.audit.verify import verify
from sayso.store.repositories import period_totals, usage_stats
from sayso.testing import call
from tests.kit import scripted


@pytest.mark.parametrize("column", COLUMNS.split(", "))
@pytest.mark.parametrize("value", ["text", b"\xff", 1.5, 2**62])
def test_one_damaged_event_stops_nothing(tmp_path, shop, column, value):
    limit = Rule(source="local", operation="add_note", limits=[{"max": 99, "per": "1d"}])
    with Runtime(tmp_path / "own.db", tools=[shop]) as runtime:
        store, damaged = runtime.store, []
        for kind in ("run_started", "replied", "requested", "started", "ended", "run_moved"):
            run = scripted(runtime, [shop], call("add_note", text=kind), "Done").run("Note")
            damaged.append((run.id, kind))
        sound = runtime.call("add_note", {"text": "a"}, role="editor")
        for place in damaged:
            seq = "SELECT max(seq) FROM events WHERE run = ? AND type = ?"
            change = f"UPDATE OR REPLACE events SET {column} = ? WHERE run = ? AND seq = ({seq})"
            store.db.write(lambda sql, c=change, p=place: sql.execute(c, (value, p[0], *p)) and None)
        for _ in ("unsealed", "sealed"):
            assert {run.id: run.to_json()["damaged"] for run in runtime.runs()} == {
                sound.run_id: False,
                **{run: True for run, _ in damaged},
            }
            assert len([each.to_json() for each in runtime.calls()]) == 7
            assert all(entry.to_json() for run, _ in damaged for entry in store.events(run))
            assert store.db.read(usage_stats.all_time) and store.db.read(
                lambda sql: period_totals.read(sql, 24, 0, 10**6)
            )
            runtime.maintain()
        assert not verify(store).ok
    if column in ("run", "seq", "hash"):  # the event that was witnessed is then missing, which may hold the store
        return
    with Runtime(tmp_path / "own.db", tools=[shop], rules=[limit]) as runtime:
        assert runtime.call("add_note", {"text": "b"}, role="editor").status == "ok"
