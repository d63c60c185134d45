"""`log`."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.cli.terminal import sayso


@pytest.fixture
def runs(project):
    """The ids of a completed run, a denied one and a paused one."""
    calls = (
        ("shop.hello", "--args", '{"name": "Zoë\\u2028"}', "--user", "u1"),
        ("shop.refund", "--user", "u2"),
        ("shop.refund", "--args", '{"order": "A1", "cents": 1}', "--agent", "clerk"),
    )
    return [sayso("call", *arguments, "--json").json["run_id"] for arguments in calls]


def found(*filters):
    return [run["id"] for run in sayso("log", "list", *filters, "--json").ok().json]


def test_listing_filters_and_pages(runs):
    completed, denied, paused = runs
    assert found() == found("--since", "1h") == found("--since", "2020-01-01") == [paused, denied, completed]
    assert found("--until", "1 hour") == found("--since", "2999-01-01T09:00z") == []
    assert found("--user", "u1") == found("--tool", "shop.hello") == found("--before", denied) == [completed]
    assert found("--agent", "clerk") == found("--status", "paused") == [paused]
    assert found("--status", "denied") == [denied]
    assert f"--before {denied}" in sayso("log", "list", "--limit", "2").err


def test_show(runs):
    shown = sayso("log", "show", runs[0]).ok().out
    assert "Hello, Zoë" in shown and "allowed by code" in shown
    assert "started" in [event["type"] for event in sayso("log", "show", runs[0], "--json").json["events"]]
    assert "sayso calls approve" in sayso("log", "show", runs[2]).out


def test_an_export_verifies_elsewhere_with_the_public_key_alone(runs, tmp_path_factory, monkeypatch):
    key = sayso("log", "public-key").ok().out.strip()
    sayso("log", "export", "log.jsonl").ok()
    assert Path("log.jsonl").stat().st_mode & 0o777 == 0o600
    sayso("secrets", "rotate-key").ok()
    sayso("log", "verify", "log.jsonl").ok()
    exported, newer_key = Path("log.jsonl").read_text("utf-8"), sayso("log", "public-key").out
    monkeypatch.chdir(tmp_path_factory.mktemp("auditor"))
    Path("log.jsonl").write_text(exported, "utf-8-sig", newline="\r\n")
    assert sayso("log", "verify", "log.jsonl", "--public-key", key.upper(), "--json").ok().json["runs"] == 3
    assert sayso("log", "verify", "log.jsonl", "--public-key", newer_key).status == 1
    sayso("log", "verify", "log.jsonl").refused(1, "--public-key")
    for changed in (exported.replace("Zoë", "Zoe").encode(), exported.encode("latin-1", "replace"), b""):
        Path("log.jsonl").write_bytes(changed)
        ran = sayso("log", "verify", "log.jsonl", "--public-key", key)
        assert ran.status == 1 and "does NOT verify" in ran.out
    assert list(Path().iterdir()) == [Path("log.jsonl")]


def test_a_changed_store_fails_and_its_export_replaces_nothing(runs):
    sayso("log", "export", "log.jsonl").ok()
    sayso("log", "export", "log.jsonl").ok()
    earlier = Path("log.jsonl").read_bytes()
    with closing(sqlite3.connect(".sayso/sayso.db")) as store, store:
        store.execute("UPDATE events SET data = replace(data, 'Hello', 'Howdy')")
    ran = sayso("log", "verify", "--json")
    assert (ran.status, ran.json["ok"]) == (1, False) and runs[0] in ran.json["problems"][0]
    sayso("log", "export", "log.jsonl").refused(1, "does not verify")
    assert [path.read_bytes() for path in Path().glob("*log.jsonl*")] == [earlier]


@pytest.mark.parametrize("file", ["sayso.toml", "shop.py", ".sayso/sayso.db", ".sayso", "no/folder.jsonl"])
def test_an_export_does_not_go_just_anywhere(runs, file):
    sayso("log", "export", file).refused(2, file)


def test_the_worklog_can_be_read_while_the_projects_code_is_broken(runs):
    Path("shop.py").write_text("raise RuntimeError")
    assert len(found()) == len(sayso("calls", "list", "--json").ok().json) == 3
    sayso("log", "verify").ok()


def test_erasing(runs):
    assert sayso("log", "erase", "--user", "u1", "--json").ok().json == {"erased": 1}
    assert "Zoë" not in sayso("log", "show", runs[0]).ok().out + sayso("calls", "list").ok().out
    assert sayso("log", "erase", "--older-than", "1d", "--json").ok().json == {"erased": 0}
    assert sayso("log", "erase", "--older-than", "1ms", "--json").ok().json == {"erased": 1}
    assert "Erased, on record: 2 runs" in sayso("log", "verify").ok().out
    assert [change["what"] for change in sayso("log", "list", "--changes", "--json").json] == ["erasure"] * 2
