"""Highlighting the words that changed in a unified diff."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby

_WORD = re.compile(r"\w+|\s+|.")
_MOST_WORDS = 10_000
"""A larger change is not highlighted: a remote server writes these texts, and comparing them takes quadratic time."""


@dataclass(frozen=True)
class Line:
    """One line of a diff."""

    sign: str
    """`+`, `-`, a space, or `@` for the start of a hunk."""
    parts: list[tuple[str, bool]]
    """The text after the sign, in pieces, each with whether it changed."""


def _lines(sign: str, words: list[list[str]], changed: set[int]) -> list[Line]:
    lines, first = [], 0
    for line in words:
        pieces = groupby(enumerate(line, first), lambda word: word[0] in changed)
        lines.append(Line(sign, [("".join(word for _, word in piece), is_changed) for is_changed, piece in pieces]))
        first += len(line)
    return lines


def _compared(block: list[str]) -> list[Line]:
    """Compare removed lines with the added lines that replace them. With only one kind, no word is highlighted."""
    removed, added = ([_WORD.findall(line[1:]) for line in block if line[0] == sign] for sign in "-+")
    old, new = ([word for line in lines for word in line] for lines in (removed, added))
    gone, come = set[int](), set[int]()
    if old and new and len(old) + len(new) <= _MOST_WORDS:
        for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
            if kind != "equal":
                gone.update(range(old_start, old_end))
                come.update(range(new_start, new_end))
    return _lines("-", removed, gone) + _lines("+", added, come)


def highlighted(diff: str) -> list[Line]:
    """Return the diff's lines with their changed words highlighted, without the two lines that name the files."""
    lines = []
    for is_change, group in groupby(diff.split("\n")[2:], lambda line: line.startswith(("-", "+"))):
        block = list(group)
        lines += _compared(block) if is_change else [Line(line[:1], [(line[1:], False)]) for line in block]
    return lines


def changed_words(diff: str, sign: str) -> list[str]:
    """Return the highlighted pieces of the lines with this sign."""
    pieces = (
        text.strip() for line in highlighted(diff) if line.sign == sign for text, changed in line.parts if changed
    )
    return [piece for piece in pieces if piece]
