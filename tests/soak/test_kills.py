"""The short form of the soak."""

import re
import subprocess
import sys

from tests.kit import ROOT


def test_no_write_is_repeated_or_lost_over_a_hundred_kills():
    done = subprocess.run(
        [sys.executable, "-m", "tests.soak.kills", "100", "7"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert int(re.search(r"(\d+) interrupted calls", done.stdout)[1]) > 0
