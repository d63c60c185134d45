"""Undoing the Unicode tricks that hide text from a pattern, such as invisible characters and look-alike letters."""

import re
import unicodedata
from bisect import bisect_right
from functools import cached_property

_GAP = "\u200b"
_BLANK_LETTERS = "\u115f\u1160\u3164\uffa0"
_LOOKALIKES = {
    unicodedata.lookup(f"{script} {case} LETTER {name}"): latin if case == "CAPITAL" else latin.lower()
    for script, names in {
        "CYRILLIC": "A:A,VE:B,ES:C,IE:E,EN:H,BYELORUSSIAN-UKRAINIAN I:I,JE:J,KA:K,EM:M,O:O,ER:P,DZE:S,TE:T,HA:X,U:Y",
        "GREEK": "ALPHA:A,BETA:B,EPSILON:E,ETA:H,IOTA:I,KAPPA:K,MU:M,NU:N,OMICRON:O,RHO:P,TAU:T,CHI:X,ZETA:Z",
    }.items()
    for name, latin in (pair.split(":") for pair in names.split(","))
    for case in ("CAPITAL", "SMALL")
} | {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2212": "-"}

# JSON inside a string. Each replacement is as long as what it replaces.
_ESCAPES = {"\\n": " \n", "\\r": "  ", "\\t": "  ", '\\"': '" '}


class _PlainCharacters(dict[int, str]):
    """A table for `str.translate` that maps each character to one character, so that positions are kept.

    Normalizing the whole text with NFKC would take quadratic time on a long run of accents.
    """

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category in ("Cf", "Mn", "Me") or character in _BLANK_LETTERS:
            plain = _GAP
        elif category == "Nd":
            plain = str(unicodedata.decimal(character))
        elif category == "Pd":
            plain = "-"
        else:
            base = [part for part in unicodedata.normalize("NFKD", character) if not unicodedata.combining(part)]
            plain = base[0] if len(base) == 1 else character
        plain = _LOOKALIKES.get(plain, plain)
        if len(self) < 50_000:
            self[code] = plain
        return plain


_PLAIN = _PlainCharacters()


class Undisguised:
    """The text without invisible characters and accents, and with full-width and look-alike letters as ASCII."""

    def __init__(self, original: str) -> None:
        folded = original
        if not original.isascii():  # in pieces: most are ASCII, and one long call would block other threads
            pieces = (original[start : start + 128] for start in range(0, len(original), 128))
            folded = "".join([piece if piece.isascii() else piece.translate(_PLAIN) for piece in pieces])
        if "\\" in folded:
            for escape, blank in _ESCAPES.items():
                folded = folded.replace(escape, blank)
        self._with_markers = folded
        self.text = folded.replace(_GAP, "")

    @cached_property
    def _gaps(self) -> list[int]:
        return [gap.start() - before for before, gap in enumerate(re.finditer(_GAP, self._with_markers))]

    def original(self, start: int, end: int) -> tuple[int, int]:
        """Return where a range of `text` lies in the original text."""
        return start + bisect_right(self._gaps, start), end + bisect_right(self._gaps, end - 1)
