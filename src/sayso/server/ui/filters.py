"""The templates' filters, which turn values into text. Jinja escapes what they return."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import quote

from markupsafe import Markup

from sayso.core.json import Json, JsonObject, as_text, dumps, loads
from sayso.core.values import moment
from sayso.policy import Limit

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
    """Return text as it is and anything else as JSON. Hidden characters are spelled out, so that approvers see them."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) > _LINE and not isinstance(value, str):
        text = json.dumps(value, indent=2, ensure_ascii=False)
    if most is not None and len(text) > most:
        text = f"{text[:most]}… ({len(text) - most:,} more characters)"
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text)


def brief(value: Json, most: int = 90) -> str:
    """Return the value as one short line. An object reads `key: value, key: value`."""
    text = ", ".join(f"{key}: {as_text(item)}" for key, item in value.items()) if isinstance(value, dict) else value
    line = shown(" ".join(as_text("" if text is None else text)[: 4 * most].split()))
    return line if len(line) <= most else f"{line[:most]}…"


def breakable(name: str) -> Markup:
    """Return markup for a name that wraps after a dot, an underscore or a slash, and not within a word."""
    return Markup("<wbr>").join(re.split(r"(?<=[._/])(?=[^._/])", shown(name)))


def parsed(text: str) -> Json:
    """Return the JSON value in the text, or else the text."""
    with suppress(ValueError):
        return loads(text)
    return text


def subject(name: str) -> str:
    """Return the name of what a change was made to. The names of settings and switches are stored as lists."""
    parts = parsed(name)
    return " · ".join(str(part) for part in parts if part) if isinstance(parts, list) else name


def tone(word: str | None) -> str:
    """Return the colour for a status, a verdict, a severity or a level."""
    return next((name for name, words in _TONES.items() if word in words.split()), "plain")


def number(value: float) -> str:
    """Return a number as text, such as 1,234 or 56.7k."""
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= max(size * 0.9995, 10_000):
            return f"{value / size:.3g}{unit}"
    return f"{value:,.0f}"


def duration(milliseconds: float) -> str:
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:,.1f} s"
    return f"{milliseconds:.0f} ms" if milliseconds >= 10 else f"{milliseconds:.1f} ms"


def instant(at: datetime | str | int) -> datetime:
    """Return a datetime, whichever way an event or a view holds the time."""
    return moment(at) if isinstance(at, int) else datetime.fromisoformat(at) if isinstance(at, str) else at


def is_this_year(at: datetime) -> bool:
    return at.year == datetime.now(UTC).year


def relative(at: datetime) -> str:
    """Return a time relative to now, such as `5 minutes ago` or `in 7 days`."""
    ahead = (at - datetime.now(UTC)).total_seconds()
    if abs(ahead) >= 60:
        return f"in {_length(ahead)}" if ahead > 0 else f"{_length(-ahead)} ago"
    return "in under a minute" if ahead > 1 else "just now"


def _length(seconds: float) -> str:
    size, unit = next(each for each in ((86400, "day"), (3600, "hour"), (60, "minute")) if seconds >= each[0])
    return plural(round(seconds / size), unit)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def gap(earlier: datetime, later: datetime) -> str:
    """Return the time between two messages, such as `2 days later`, or nothing if it is under ten minutes."""
    seconds = (later - earlier).total_seconds()
    return f"{_length(seconds)} later" if seconds >= 600 else ""


def decided_under(rule: str) -> str:
    """Explain a verdict's `rule`. A name with a dot is a rule's label, and any other names a built-in check."""
    return f"Rule: {rule}" if "." in rule else _NOT_RULES.get(rule, f"Check: {rule}")


def limit_in_words(keys: JsonObject) -> str:
    """Describe a rule's limit as refusals do, but group the digits and say whom it counts for even by default."""
    limit = Limit(**keys)
    _, _, after_max = str(limit).partition(" ")
    return f"{limit.max:,.15g} {after_max}" + (" for each agent" if limit.by == "agent" else "")


def segment(name: str) -> str:
    """Quote a name as one segment of a URL's path."""
    return quote(name, safe="*")


def is_link(address: object) -> bool:
    """True for an http or https address. Nothing else becomes a link, as a tool could return `javascript:`."""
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
        limit_in_words,
        segment,
        is_link,
        dumps,
    )
}
