"""The errors that Sayso raises, and those that a tool raises to tell Sayso how it ended."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sayso.core.values import Result


class SaysoError(Exception):
    """Any error whose message is written for a person: what is wrong, where, and what to do."""


class ConfigError(SaysoError, ValueError):
    """A tool, rule, agent, file or call is declared wrongly."""


class MissingExtra(ConfigError):
    """An optional extra is not installed. The message ends with the command that installs it."""


class NotFound(SaysoError, LookupError):
    """No run, call, tool or agent has that name."""


class InvalidArguments(SaysoError, ValueError):
    """Arguments do not fit the tool's schema."""


class Conflict(SaysoError):
    """Someone else came first: another process holds the run's lease, or the call is already decided."""


class Forbidden(SaysoError):
    """The person may not do this."""


class StoreError(SaysoError):
    """The store cannot be opened, read or written, or its key is wrong."""


class DamagedRun(StoreError):
    """A run's stored events cannot be read or do not add up. It can be shown, but not decided on or resumed."""


class ModelError(SaysoError):
    """A model cannot be reached, refused the request, or broke off its reply."""


class ContextTooLong(ModelError):
    """The request does not fit the model's context, or is more bytes than its server takes.

    `limit` and `used` are in tokens, and None where the provider does not say.
    """

    def __init__(self, text: str, *, limit: int | None = None, used: int | None = None) -> None:
        super().__init__(text)
        self.limit = limit
        self.used = used


class ModelUnavailable(ModelError):
    """The provider is overloaded or cannot be reached. The same request may succeed later.

    `retry_after` is the seconds that the provider asked to wait, if it did.
    """

    def __init__(self, text: str, *, retry_after: float | None = None) -> None:
        super().__init__(text)
        self.retry_after = retry_after


class SourceError(SaysoError):
    """A source cannot list its tools."""


class RunError(SaysoError):
    """`Run.output` was read, but the run failed."""


class ToolError(Exception):
    """Raised by a tool to say that it failed and changed nothing. The model reads the text as written."""


class OutcomeUnknown(Exception):
    """Raised by a tool whose request may have arrived and got no answer. A write then becomes `unknown`."""


class RemoteError(Exception):
    """A request reached a remote source, which answered with an error; a write may have acted all the same.

    The model reads the text. `reported` is True for the tool's own error report, such as MCP's `isError`, and False
    for a protocol error, such as -32602 or a 5xx. `result` is the whole report, with its structure and images.
    """

    def __init__(self, text: str, *, reported: bool = False, result: "Result | None" = None) -> None:
        super().__init__(text)
        self.reported = reported
        self.result = result


class Question(Exception):
    """Raised by a tool that needs an answer. The run pauses; after `submit` the tool runs again with `ctx.answer`.

    `schema` is the JSON Schema of the answer. `state` is any JSON value, stored and handed back with it.
    """

    def __init__(self, text: str, *, schema: dict[str, Any] | None = None, state: Any = None) -> None:
        super().__init__(text)
        self.schema = schema
        self.state = state


def nearest(name: str, known: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that suggests the closest known name. Empty if none is close."""
    spellings = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name[:200].lower(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""


def require_known(given: Iterable[str], known: Collection[str], what: str = "key") -> None:
    """Raise ConfigError for an unknown key or option, suggesting the nearest known name."""
    for name in given:
        if name not in known:
            hint = nearest(name, known) or f" The {what}s are {', '.join(known)}."
            raise ConfigError(f"There is no {what} {name!r}.{hint}")


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Wrap the imports of an optional extra, so that the error for a missing extra says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        from sayso.core.extras import install_advice  # reading metadata is slow to import, and seldom needed

        raise MissingExtra(f"This needs Sayso's {name!r} extra ({error}). {install_advice(name)}") from None
