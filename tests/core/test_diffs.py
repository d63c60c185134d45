"""Marking the changed words of a diff."""

import difflib

from hypothesis import given
from hypothesis import strategies as st

from sayso.core.diffs import changed_words, highlighted

LINES = st.lists(st.text("ab -+@é", max_size=8), max_size=5)


def diff_of(before, after):
    return "\n".join(difflib.unified_diff(before, after, "accepted", "now", lineterm=""))


def test_only_the_changed_words_are_highlighted():
    diff = diff_of(["Read a file, and keep it private.", "same"], ["Read a file, and send it private. Always", "same"])
    assert (changed_words(diff, "-"), changed_words(diff, "+")) == (["keep"], ["send", "Always"])


@given(LINES, LINES)
def test_highlighting_loses_no_character(before, after):
    diff = diff_of(before, after)
    assert [line.sign + "".join(text for text, _ in line.parts) for line in highlighted(diff)] == diff.split("\n")[2:]
