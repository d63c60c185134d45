"""The small values that tools, policy and the worklog have in common."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Self

from sayso.core import wall_clock
from sayso.core.errors import ConfigError, nearest
from sayso.core.json import Json, JsonObject, plain


class LenientEnum(StrEnum):
    """An enum that forgives spelling: `Read_Only` reads as `read-only`. A wrong value raises ConfigError."""

    @classmethod
    def _missing_(cls, value: object) -> Self:
        typed = re.sub(r"[\s_-]", "", str(value)).lower()
        words = [member.value for member in cls]
        for member in cls:
            if re.sub(r"[_-]", "", member.value) == typed:
                return member
        kind = re.sub(r"(?<=.)(?=[A-Z])", " ", cls.__name__).lower()
        raise ConfigError(f"The {kind} {value!r} is none of {', '.join(words)}.{nearest(str(value), words)}")

    @classmethod
    def read(cls, value: object) -> Self:
        """Return the member for a value, as a converter. From Python 3.12 on, the class takes more arguments."""
        return cls(value)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return repr(self.value)

    @property
    def rank(self) -> int:
        """The member's position in its enum, from 0. Compare ranks, as the members themselves sort as text."""
        return list(type(self)).index(self)


class Severity(LenientEnum):
    """How much harm an operation can do, least first."""

    READ_ONLY = "read-only"
    MUTATING_RECOVERABLE = "mutating-recoverable"
    DESTRUCTIVE = "destructive"


class Tier(LenientEnum):
    """How far a caller is trusted, least first."""

    READER = "reader"
    EDITOR = "editor"
    OPERATOR = "operator"


@dataclass(frozen=True)
class Caller:
    """On whose behalf a call is made. None of it comes from a model."""

    tiers: tuple[Tier, ...] = (Tier.READER,)
    """Each of these must be granted: the role, its ceiling if that is lower, and those of any calling agent."""
    agent: str | None = None
    owner: str | None = None
    user: str | None = None
    token: str | None = None
    """The gateway token's id. Limits that count by agent count by this instead."""
    via: tuple[str, ...] = ()
    """The names of the agents that called this one, outermost first. What binds any of them binds this one too."""

    @staticmethod
    def tiers_of(role: str, ceiling: str | None = None) -> tuple[Tier, ...]:
        """Return the tiers that must be granted to this role under this ceiling."""
        tier = Tier(role)
        return (tier, Tier(ceiling)) if ceiling is not None and Tier(ceiling).rank < tier.rank else (tier,)


@dataclass(frozen=True)
class Answer:
    """What `submit` gave for a tool's `Question`, with the state that the question carried."""

    value: Json
    state: Json = None


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a tool may know about its call. A parameter of this type is injected and never shown to the model."""

    owner: str | None = None
    """The tenant that the run works for."""
    user: str | None = None
    """The user that the run works for. The model cannot choose it."""
    agent: str | None = None
    """The agent's name."""
    run_id: str = ""
    call_id: str = ""
    idempotency_key: str = ""
    """The same on every attempt at this call. Pass it to the service that you call."""
    subject: Json = None
    """The thing that the run is about."""
    state: JsonObject = field(default_factory=dict)
    """The run's own notes. Changes are stored with the call's outcome."""
    answer: Answer | None = None
    """None until the tool has raised a `Question` and got its answer."""


@dataclass(frozen=True)
class Image:
    """A picture in a result. `data` is base64."""

    data: str
    media_type: str = "image/png"


@dataclass(frozen=True)
class Result:
    """What a tool returns when a bare value is not enough."""

    content: Json = None
    _: KW_ONLY
    sources: Sequence[str] = ()
    """URIs of where the content came from. They go to the model and the worklog."""
    audit: Json = None
    """For the worklog only."""
    images: Sequence[Image] = ()
    failed: bool = False
    untrusted: bool = False
    """This one result is untrusted, although its tool is not."""

    @classmethod
    def fail(cls, text: str) -> "Result":
        """Return a failure that changed nothing. The model reads the text as written."""
        return cls(text, failed=True)


@dataclass(frozen=True)
class Usage:
    """Tokens, as the provider counted them. `input_tokens` includes `cached_tokens`."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
        )


@dataclass(frozen=True)
class PastCall:
    """A call that has started, as the worklog has it."""

    tool: str
    caller: Caller
    arguments: JsonObject | None
    """None if they were erased."""
    earlier: Callable[[], Sequence[tuple[str, JsonObject, Json]]]
    """Reads the tool, arguments and content of each call of its run that had succeeded by then."""


@dataclass(frozen=True)
class LimitHistory:
    """How to count the calls that started while a limit was not in force."""

    name: str
    """The same for all of the limit's counters."""
    tools: str
    """The `source.operation` that the limit covers. If not `exact`, what their names all begin with."""
    exact: bool
    reservations: Callable[[PastCall], Sequence["Reservation"]]


@dataclass(frozen=True)
class Reservation:
    """What one call takes from one limit's counter."""

    counter: str
    amount: float
    """Never negative."""
    max: float
    seconds: float
    summed: bool
    """A sum is given back when the call changed nothing. A count of calls is not."""
    rule: str
    limit: str
    """The limit in words, such as "30 calls per 1m"."""
    common_counter: str = ""
    """The counter that all owners shared in store format 1. What is still on it counts for each of them."""
    history: LimitHistory | None = field(default=None, repr=False, compare=False)

    def holder(self, call: str, idempotency_key: str | None) -> str:
        """Return the id that holds the reservation. A service acts once for a key, so a key's calls share one sum."""
        return idempotency_key if idempotency_key and self.summed else call


LONGEST_NAME = 256


def require_text(what: str, value: object, *, optional: bool = False, longest: int | None = LONGEST_NAME) -> None:
    """Raise ConfigError unless the value is ordinary text. The worklog could not read back a name of another type."""
    if value is None and optional:
        return
    if not isinstance(value, str):
        raise ConfigError(f"{what} must be text, not {type(value).__name__}.")
    if longest and (not (optional or value.strip()) or len(value) > longest or "\0" in value or plain(value) != value):
        raise ConfigError(f"{what} must be 1 to {longest} characters of ordinary text.")


_CALL_NUMBER_STARTS = len("call_") + 13 + 10
"""In a call's id, the number follows the time and the random part of `new_id`."""


def new_id(kind: str) -> str:
    """Return a unique id that starts with the time, so that indexes grow at their end."""
    return f"{kind}_{wall_clock.time_ns() // 1000:013x}{os.urandom(5).hex()}"


def first_id(kind: str, at: int) -> str:
    """Return text that sorts before every id made from this time on, and after every earlier id."""
    return f"{kind}_{at * 1000:013x}"


def time_of(run_id: str) -> int:
    """Return when a run's id was made, in milliseconds. Raises ValueError if it is not an id."""
    return int(run_id[4:17], 16) // 1000


def call_id(run_id: str, number: int) -> str:
    """Return the id of a run's call. It starts like the run's id, so calls sort by run and need no index to find it."""
    return f"{call_id_prefix(run_id)}{number:04x}"


def call_id_prefix(run_id: str) -> str:
    """Return what the ids of a run's calls start with. `run_id` may also be only the start of an id."""
    return f"call_{run_id[4:]}"


def run_id_of(call_id: str) -> str:
    """Return the id of the run that a call belongs to."""
    return f"run_{call_id[5:_CALL_NUMBER_STARTS]}"


def call_number(call_id: str) -> int:
    """Return a call's position in its run, from 1."""
    return int(call_id[_CALL_NUMBER_STARTS:], 16)


def now() -> int:
    """Return milliseconds since 1970, which is how the store keeps every time."""
    return wall_clock.time_ns() // 1_000_000


def moment(milliseconds: int) -> datetime:
    """Return a stored time as a datetime in UTC."""
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_LONGEST = 200 * 365 * 86400
_SPELLED = r"ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?"


def seconds(duration: float | str) -> float:
    """Return a positive duration in seconds, given a number or text such as `30s`, `5m`, `12 hours` or `1d`."""
    length = duration
    if isinstance(duration, str) and (
        found := re.fullmatch(rf"\s*(\d+(?:\.\d+)?)?\s*({_SPELLED})?\s*", duration, re.IGNORECASE)
    ):
        if found[2] == "M":
            raise ConfigError(f"{duration!r} could be months or minutes. Write days, such as 30d, or min.")
        unit = (found[2] or "s").lower()
        length = float(found[1] or bool(found[2])) * _UNITS[unit if unit == "ms" else unit[0]]
    if isinstance(length, bool) or not isinstance(length, int | float) or not 0 < length < _LONGEST:
        raise ConfigError(f"{duration!r} is not a duration. Write seconds above 0, or text such as 30s, 5m, 12h or 1d.")
    return float(length)
