"""The short form of the soak, and the proof that it can fail."""

import re
import subprocess
import sys

import pytest

from tests.kit import ROOT

SABOTAGE = """
import dataclasses
from sayso.store.repositories import writes
from tests.soak import kills, ledger

find_earlier = writes.find_earlier

def forgetful(sql, write):
    earlier, running = find_earlier(sql, write)
    return dataclasses.replace(earlier, {}), running

writes.find_earlier = forgetful
ledger.RAISES_BEFORE, ledger.RAISES_AFTER = 0, {}
kills.main()
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_no_write_is_repeated_or_lost_over_a_hundred_kills():
    done = python("-m", "tests.soak.kills", "100", "7")
    assert done.returncode == 0, done.stderr
    for figure in ("interrupted calls", "uncertain calls", "repeats stopped"):
        assert sum(map(int, re.findall(rf"(\d+) {figure}", done.stdout))) > 0, done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("lost", "raising"), [("equal=()", 0.7), ("idempotency_key=None", 0.7), ("repeats=None", 0)])
def test_the_soak_fails_without_deduplication(lost, raising):
    done = python("-c", SABOTAGE.format(lost, raising), "1")
    assert "a line was written twice" in done.stderr
