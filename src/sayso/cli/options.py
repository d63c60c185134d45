"""Arguments and options that several commands take."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from sayso.cli.console import note
from sayso.core.errors import ConfigError
from sayso.core.values import seconds

if TYPE_CHECKING:
    from sayso.services.paging import Page

Listed = TypeVar("Listed")
ROWS, JSON_ROWS = 50, 1000


def _trimmed(text: str) -> str:
    return text.strip()


def _require_nonblank(option: typer.CallbackParam, text: str | None) -> str | None:
    """Refuse a blank value, so that an empty shell variable is not taken for an option that was left out."""
    if text is not None and not text.strip():
        raise ConfigError(f"{option.opts[0]} is empty.")
    return text


def named(metavar: str, text: str) -> Any:
    """Declare an option whose value cannot be blank."""
    return typer.Option(metavar=metavar, callback=_require_nonblank, help=text)


AgentName = Annotated[str, typer.Argument(metavar="AGENT", help="The agent's name.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", callback=_trimmed, help="The run's id.")]
CallId = Annotated[str, typer.Argument(metavar="ID", callback=_trimmed, help="The call's id.")]
ToolName = Annotated[str, typer.Argument(metavar="SOURCE.OPERATION", help="The tool.")]
SourceName = Annotated[str, typer.Argument(metavar="SOURCE", help="The source's name.")]
ForUser = Annotated[str | None, named("U", "The user it is for, as tools, conditions and limits see them.")]
ConversationKey = Annotated[str | None, named("KEY", "Continue the conversation with this key, or start it.")]
Yes = Annotated[
    bool, typer.Option("--yes", "-y", help="Do not ask first. --json, or having no terminal, implies this.")
]

OfOwner = Annotated[str | None, named("O", "Only this owner's.")]
OfAgent = Annotated[str | None, named("A", "Only this agent's.")]
OfUser = Annotated[str | None, named("U", "Only this user's.")]
OfTool = Annotated[str | None, named("SOURCE.OPERATION", "Only with this tool.")]
Since = Annotated[str | None, named("TIME", "From a local date or time (2027-01-31T09:00), or this long ago (2h).")]
Until = Annotated[str | None, named("TIME", "Up to this time, written as for --since.")]
Before = Annotated[str | None, named("ID", "Continue after this id, the last of the previous page.")]
PageSize = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, max=10**9, help=f"At most this many: {ROWS}, or with --json {JSON_ROWS}."),
]


def span(text: str) -> float:
    """Parse a duration into seconds. A bare 30 could be meant as days, so the unit is required."""
    if not text.strip()[-1:].isalpha():
        raise ConfigError(f"{text!r} has no unit. Write a duration such as 30m, 12h or 90d.")
    return seconds(text)


def moment(text: str | None) -> datetime | None:
    """Parse the value of `--since` or `--until`."""
    if text is None:
        return None
    try:
        try:
            return datetime.fromisoformat(text.strip().upper()).astimezone()
        except ValueError:
            return datetime.now(UTC) - timedelta(seconds=span(text))
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{text!r} is not a time. Write 2027-01-31, 2027-01-31T09:00, or an age such as 2h."
        ) from None


def page_size(limit: int | None, as_json: bool) -> int:
    """Return how many rows a listing shows."""
    return limit or (JSON_ROWS if as_json else ROWS)


def items_of(page: "Page[Listed]") -> list[Listed]:
    """Return the items of a listing's page, and note it if there are more."""
    if page.next:
        note(f"These are the newest {len(page.items):,}. For more, raise --limit, or add --before {page.next}")
    return page.items
