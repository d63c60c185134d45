"""Values as a page says them. These are the templates' filters; Jinja escapes what they return."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import quote

from markupsafe import Markup

from sayso.core.json import Json, as_text, dumps, loads
from sayso.core.values import moment

_INVISIBLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)
_LINE = 72
_NOT_RULES = {"code": "By what the tool's own code declares", "default deny": "No rule classifies the tool"}
_TONES = {
    "good": "ok completed allow approved answered happened low",
    "wait": "pending paused unknown ask held medium mutating-recoverable changed",
    "bad": "failed invalid denied blocked limited deny down high destructive removed damaged broken",
    "info": "running queued read-only new",
}


def shown(value: Json, most: int | None = None) -> str:
    """Text as it is and anything else as JSON, with hidden characters spelled out: an approver must see them."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) > _LINE and not isinstance(value, str):
        text = json.dumps(value, indent=2, ensure_ascii=False)
    if most is not None and len(text) > most:
        text = f"{text[:most]}… ({len(text) - most:,} more characters)"
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text)


def brief(value: Json, most: int = 90) -> str:
    """One short line. An object reads `key: value, key: value`."""
    text = ", ".join(f"{key}: {as_text(item)}" for key, item in value.items()) if isinstance(value, dict) else value
    line = shown(" ".join(as_text("" if text is None else text)[: 4 * most].split()))
    return line if len(line) <= most else f"{line[:most]}…"


def breakable(name: str) -> Markup:
    """A name that wraps after a dot, an underscore or a slash, rather than in the middle of a word."""
    return Markup("<wbr>").join(re.split(r"(?<=[._/])(?=[^._/])", shown(name)))


def parsed(text: str) -> Json:
    """The JSON in the text, or else the text."""
    with suppress(ValueError):
        return loads(text)
    return text


def subject(name: str) -> str:
    """What a change was made to. The names of settings and switches are stored as lists."""
    parts = parsed(name)
    return " · ".join(str(part) for part in parts if part) if isinstance(parts, list) else name


def tone(word: str | None) -> str:
    """The colour of a status, a verdict, a severity or a level."""
    return next((name for name, words in _TONES.items() if word in words.split()), "plain")


def number(value: float) -> str:
    """Such as 1,234 or 56.7k."""
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= max(size * 0.9995, 10_000):
            return f"{value / size:.3g}{unit}"
    return f"{value:,.0f}"


def duration(milliseconds: float) -> str:
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:,.1f} s"
    return f"{milliseconds:.0f} ms" if milliseconds >= 10 else f"{milliseconds:.1f} ms"


def instant(at: datetime | str | int) -> datetime:
    """A time, however an event or a view holds it."""
    return moment(at) if isinstance(at, int) else datetime.fromisoformat(at) if isinstance(at, str) else at


def is_this_year(at: datetime) -> bool:
    return at.year == datetime.now(UTC).year


def relative(at: datetime) -> str:
    """Such as `5 min ago` or `in 7 days`."""
    ahead = (at - datetime.now(UTC)).total_seconds()
    if abs(ahead) >= 60:
        return f"in {_length(ahead)}" if ahead > 0 else f"{_length(-ahead)} ago"
    return "in under a minute" if ahead > 1 else "just now"


def _length(seconds: float) -> str:
    size, unit = next(each for each in ((86400, "day"), (3600, "hour"), (60, "minute")) if seconds >= each[0])
    return plural(round(seconds / size), unit)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def gap(earlier: datetime, later: datetime) -> str:
    """Such as `2 days later`, or nothing if it is under ten minutes."""
    seconds = (later - earlier).total_seconds()
    return f"{_length(seconds)} later" if seconds >= 600 else ""


def decided_under(rule: str) -> str:
    """What a verdict's `rule` means. Only a name with a dot is a rule's."""
    return f"Rule: {rule}" if "." in rule else _NOT_RULES.get(rule, f"Check: {rule}")


def segment(name: str) -> str:
    """A name as one step of an address."""
    return quote(name, safe="*")


def is_link(address: object) -> bool:
    """Only the web's own schemes become links: a tool's source could say `javascript:`."""
    return isinstance(address, str) and bool(re.fullmatch(r"https?://[^\s\x00-\x1f]+", address, re.IGNORECASE))


FILTERS = {
    each.__name__: each
    for each in (
        shown,
        brief,
        breakable,
        parsed,
        subject,
        tone,
        number,
        duration,
        instant,
        is_this_year,
        relative,
        gap,
        decided_under,
        plural,
        segment,
        is_link,
        dumps,
    )
}
