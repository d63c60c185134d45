"""An erasure reports success only once nobody can read the content any more."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest

from sayso import StoreError
from sayso.store.audit import erasure
from sayso.store.audit.export import export
from tests.kit import whole_log


def in_files(text):
    return any(text.encode() in file.read_bytes() for file in Path().glob("store.db*"))


@pytest.fixture
def exporting(open_runtime, shop):
    """A runtime with a run of ann's, and the function that lets a halted export of it finish."""
    runtime, began, go_on = open_runtime(tools=[shop]), Event(), Event()
    runtime.call("add_note", {"text": "DIAGNOSIS"}, role="editor", user="ann")
    with ThreadPoolExecutor() as pool:
        exported = pool.submit(export, open_runtime().store, lambda line: began.set() or go_on.wait())
        began.wait()
        yield runtime, lambda: go_on.set() or exported.result()
        go_on.set()


def test_an_erasure_waits_for_an_export_and_holds_up_no_writer(exporting, monkeypatch):
    (runtime, finish_export), purge, refused = exporting, erasure.purge, Event()
    monkeypatch.setattr(erasure, "purge", lambda store: purge(store) or refused.set())
    with ThreadPoolExecutor() as pool:
        erased = pool.submit(runtime.erase, "ann")
        try:
            assert refused.wait(20)
            assert runtime.call("add_note", {"text": "other"}, role="editor").status == "ok" and not erased.done()
        finally:
            assert finish_export().ok
        assert erased.result() == 1
    assert "DIAGNOSIS" not in whole_log(runtime) and not in_files("DIAGNOSIS")


@pytest.mark.parametrize("finish", [lambda runtime: runtime.erase("ann"), lambda runtime: runtime.maintain()])
def test_an_erasure_that_cannot_wait_says_so_and_is_finished_later(exporting, open_runtime, monkeypatch, finish):
    runtime, finish_export = exporting
    monkeypatch.setattr(erasure, "PURGE_WAIT", 0)
    with pytest.raises(StoreError, match="still there"):
        runtime.erase("ann")
    finish_export()
    finish(open_runtime())
    assert not in_files("DIAGNOSIS")
