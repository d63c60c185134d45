"""Rules as they are written, in code, in `sayso.toml` or on the command line."""

import fnmatch
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Required, Self, TypedDict, Unpack

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from sayso.core.errors import ConfigError, nearest
from sayso.core.json import dumps
from sayso.core.values import LenientEnum, Severity, Tier, seconds

GRANTABLE: Mapping[Severity, frozenset[Tier]] = {
    Severity.READ_ONLY: frozenset(Tier),
    Severity.MUTATING_RECOVERABLE: frozenset({Tier.EDITOR, Tier.OPERATOR}),
    Severity.DESTRUCTIVE: frozenset({Tier.OPERATOR}),
}
"""For each severity, the tiers that a tool can be granted to. By default it is granted to all of them."""


class Match(LenientEnum):
    """How a rule's `operation` is read."""

    EXACT = "exact"
    GLOB = "glob"


class AfterUntrusted(LenientEnum):
    """What a write needs once the conversation has read untrusted content."""

    ALLOW = "allow"
    ASK = "ask"


class Repeats(LenientEnum):
    """What happens when a model asks again for the write that has just succeeded."""

    ALLOW = "allow"
    HOLD = "hold"


class Errors(LenientEnum):
    """What a tool's own error report says about whether its call took effect."""

    CERTAIN = "certain"
    UNCERTAIN = "uncertain"


def format_tiers(tiers: frozenset[Tier]) -> str:
    """Return the tiers' names for a message, lowest first."""
    return ", ".join(tier for tier in Tier if tier in tiers) or "no tier"


def _tiers(value: Any) -> Any:
    words = [word for word in value.split(",") if word.strip()] if isinstance(value, str) else value
    if not isinstance(words, list | tuple | set | frozenset):
        return value
    return tuple(sorted({Tier(word) for word in words}, key=lambda tier: tier.rank))


def _duration(value: Any) -> Any:
    if seconds(value) == float("inf"):
        raise ConfigError("A duration must have an end.")
    return value


def _expression(text: str) -> str:
    from sayso.policy.cel import program

    return program(text.strip()).text


def _counted_by(text: str) -> str:
    word = text.strip().lower()
    if word in ("agent", "user", "all"):
        return word
    if word.isidentifier() and word not in ("owner", "tool", "args"):
        raise ConfigError(f'Write "agent", "user", "all" or "args.NAME", not {text!r}.')
    return _expression(text)


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ConfigError(f"{value!r} is not a number.")
    return value


_Name = Annotated[str, BeforeValidator(lambda v: v.strip() if isinstance(v, str) else v), Field(min_length=1)]
_Duration = Annotated[float | str, BeforeValidator(_duration)]
_Expression = Annotated[str, AfterValidator(_expression)]


class _ConfigModel(BaseModel):
    """A model that people write by hand. Invalid input raises a one-line ConfigError."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise ConfigError(self._title(keys) + self._explain(error)) from None

    @classmethod
    def model_validate(cls, obj: Any, **options: Any) -> Self:
        """Build the model from the output of `model_dump`. Raises ConfigError."""
        try:
            return super().model_validate(obj, **options)
        except ValidationError as error:
            raise ConfigError(cls._explain(error)) from None

    @classmethod
    def _title(cls, keys: Mapping[str, Any]) -> str:
        return ""

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        # A misspelt key also causes a missing key. Report the misspelling.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"]).lstrip(".")
        if problem["type"] == "extra_forbidden":
            known = [key for key in cls.model_fields if key != "origin"]
            return f"There is no key {place!r}.{nearest(place, known) or ' The keys are ' + ', '.join(known) + '.'}"
        if problem["type"] == "missing":
            return f"The key {place!r} is missing."
        cause = problem.get("ctx", {}).get("error") or f"{problem['msg'].replace('tuple', 'list')}."
        return f"{place}: {cause}" if place else str(cause)


class LimitKeys(TypedDict, total=False):
    """The keywords of `Limit`, as people may write them. Its fields hold the parsed values."""

    max: Required[float]
    per: Required[float | str]
    sum: str | None
    by: str


class RuleKeys(TypedDict, total=False):
    """The keywords of `Rule`, as people may write them. Its fields hold the parsed values."""

    source: Required[str]
    operation: Required[str]
    match: str | None
    severity: str | None
    tier_grants: Sequence[str] | None
    requires_approval: bool | None
    separate_approver: bool
    idempotent: bool | None
    untrusted: bool | None
    after_untrusted: str | None
    repeats: str | None
    errors: str | None
    timeout: float | str | None
    deny_when: str | None
    approve_when: str | None
    limits: "Sequence[Limit | Mapping[str, Any]]"
    origin: str


class Limit(_ConfigModel):
    """At most `max` calls in any window of length `per`, or at most that total of `sum`."""

    max: Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_reject_boolean)]
    per: _Duration
    sum: _Expression | None = None
    by: Annotated[str, AfterValidator(_counted_by)] = "agent"
    """What selects the counter: `agent`, `user`, or an expression such as `args.customer`.

    Each owner has separate counters, except with `all`, which is one counter for everyone.
    """

    def __init__(self, /, **keys: Unpack[LimitKeys]) -> None:
        super().__init__(**keys)

    @model_validator(mode="after")
    def _check_whole_calls(self) -> Self:
        if self.sum is None and not self.max.is_integer():
            raise ConfigError(f'max = {self.max} is not a number of calls. To add up an amount, set sum = "args.NAME".')
        return self

    def __str__(self) -> str:
        counted = f"of {self.sum}" if self.sum else "call" if self.max == 1 else "calls"
        window = self.per if isinstance(self.per, str) else f"{self.per:g}s"
        whose = {"agent": "", "all": " in all"}.get(self.by, f" for each {self.by}")
        return f"{self.max:.15g} {counted} per {window}{whose}"


class Rule(_ConfigModel):
    """Classifies or restricts one operation of a source, or all that a glob matches."""

    source: _Name
    operation: _Name
    match: Annotated[Match, BeforeValidator(Match.read)]
    """If left out, `glob` when the operation has a wildcard and otherwise `exact`."""
    severity: Annotated[Severity, BeforeValidator(Severity.read)] | None = None
    tier_grants: Annotated[tuple[Tier, ...], BeforeValidator(_tiers)] | None = None
    requires_approval: bool | None = None
    separate_approver: bool = False
    idempotent: bool | None = None
    untrusted: bool | None = None
    after_untrusted: Annotated[AfterUntrusted, BeforeValidator(AfterUntrusted.read)] | None = None
    repeats: Annotated[Repeats, BeforeValidator(Repeats.read)] | None = None
    errors: Annotated[Errors, BeforeValidator(Errors.read)] | None = None
    timeout: _Duration | None = None
    deny_when: _Expression | None = None
    approve_when: _Expression | None = None
    limits: tuple[Limit, ...] = ()
    origin: str = Field(default="code", exclude=True)
    """Where the rule was written. Equality and the policy's version ignore it."""

    def __init__(self, /, **keys: Unpack[RuleKeys]) -> None:
        if keys.get("match") is None:
            keys["match"] = Match.GLOB if _has_wildcard(str(keys.get("operation"))) else Match.EXACT
        super().__init__(**keys)

    @classmethod
    def _title(cls, keys: Mapping[str, Any]) -> str:
        return f"Rule {keys.get('source', '?')}.{keys.get('operation', '?')}: "

    @model_validator(mode="after")
    def _check_safety(self) -> Self:
        if _has_wildcard(self.source):
            raise ConfigError("The source cannot be a glob. Write a rule for each source.")
        if self.severity and (below := frozenset(self.tier_grants or ()) - GRANTABLE[self.severity]):
            floor = format_tiers(GRANTABLE[self.severity])
            raise ConfigError(f"A {self.severity} tool cannot be granted to {format_tiers(below)}, only to {floor}.")
        exact_only = {
            "requires_approval = false": self.requires_approval is False,
            "idempotent = true": self.idempotent is True,
            "untrusted = false": self.untrusted is False,
            'after_untrusted = "allow"': self.after_untrusted is AfterUntrusted.ALLOW,
            'repeats = "allow"': self.repeats is Repeats.ALLOW,
            'errors = "certain"': self.errors is Errors.CERTAIN,
            "timeout": self.timeout is not None,
        }
        for setting, present in exact_only.items():
            if present and not self.exact:
                raise ConfigError(f"Only an exact rule may set {setting}. Write one for each operation that needs it.")
        return self

    @property
    def label(self) -> str:
        """A short name, such as `files.get_*`."""
        return f"{self.source}.{self.operation}"

    @property
    def exact(self) -> bool:
        """Whether the rule names one operation rather than a glob."""
        return self.match == Match.EXACT

    @property
    def specificity(self) -> tuple[bool, int]:
        """A sort key. The greater key wins: exact before glob, then more literal characters."""
        return self.exact, len(self.operation) - self.operation.count("*") - self.operation.count("?")

    @property
    def canonical_json(self) -> str:
        """The rule's content as JSON. Rules with the same content are equal."""
        return dumps(self.model_dump(mode="json", exclude_defaults=True))

    def restricts(self, severity: Severity | None) -> bool:
        """Whether the rule makes a tool stricter, given the severity that the tool would have without the rule."""
        grantable = GRANTABLE[self.severity or severity or Severity.READ_ONLY]
        return any(
            (
                self.deny_when or self.approve_when or self.limits,
                self.requires_approval or self.separate_approver,
                self.untrusted or self.idempotent is False or self.after_untrusted is AfterUntrusted.ASK,
                self.repeats is Repeats.HOLD or self.errors is Errors.UNCERTAIN,
                self.tier_grants is not None and not grantable.issubset(self.tier_grants),
                self.severity and severity and self.severity.rank > severity.rank,
            )
        )

    def matches(self, source: str, operation: str) -> bool:
        """Whether the rule applies. A glob matches the whole name, and only `*` and `?` are special in a glob."""
        if source != self.source or self.exact:
            return (source, operation) == (self.source, self.operation)
        return fnmatch.fnmatchcase(operation, self.operation.replace("[", "[[]"))

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Rule) and self.label == other.label and self.canonical_json == other.canonical_json
        )

    def __hash__(self) -> int:
        return hash(self.label)


def _has_wildcard(name: str) -> bool:
    return "*" in name or "?" in name
