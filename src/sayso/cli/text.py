"""Text for a terminal. It is escaped, so that no model, tool or server can move the cursor or hide anything."""

import json
import re
from datetime import datetime

_CONTROLS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
"""Characters that count as printable but are invisible."""


def _escaped(character: str) -> str:
    return json.dumps(character)[1:-1]


def prose(text: str) -> str:
    """Escape control characters and those that reorder text, but keep line breaks and tabs."""
    return _CONTROLS.sub(lambda found: _escaped(found[0]), text.replace("\r\n", "\n"))


def line(text: str) -> str:
    """Return the text as one line in which every character is visible."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else _escaped(each) for each in text)
    return text if text.isascii() else _BLANKS.sub(lambda found: _escaped(found[0]), text)


def joined(text: str) -> str:
    """Join a message's lines into one. A no-break space is escaped, since it may be what the message is about."""
    return line(re.sub(r"\s+", " ", text, flags=re.ASCII).strip(" "))


def literal(value: object) -> str:
    """Return JSON on one line, which parses back to the same value."""
    return line(json.dumps(value, ensure_ascii=False))


def cell(value: object) -> str:
    """Return any value as a table shows it."""
    match value:
        case None | "":
            return "-"
        case datetime():
            return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
        case bool():
            return "yes" if value else "no"
        case dict() | list():
            return literal(value)
        case tuple():
            return ", ".join(map(cell, value)) or "-"
    return line(str(value))


def brief(value: object, most: int = 80) -> str:
    """Return the start of a value, for a listing."""
    text = cell(" ".join(value[: most * 20].split()) if isinstance(value, str) else value)
    return text if len(text) <= most else text[: most - 3] + "..."


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as `1 call` or `1,200 calls`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
