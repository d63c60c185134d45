"""Everything that can be asked of a call. `sayso.core.transitions` turns a command into an event, or refuses it."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from sayso.core.events import EndDetails, StartDetails
from sayso.core.json import Json, JsonObject
from sayso.core.status import CallStatus
from sayso.core.waits import CallWait

# From the pipeline


@dataclass(frozen=True, kw_only=True)
class RequestCall:
    """Add a call to its run. `name`, `wire_id` and `raw` are the tool's name, the id and the arguments as they came."""

    tool: str
    name: str = ""
    wire_id: str = ""
    raw: str = ""


@dataclass(frozen=True, kw_only=True)
class Refuse:
    """End a call that a gate did not let through."""

    kind: CallStatus
    """Denied, invalid, blocked, limited, rejected or failed."""
    text: str
    rule: str = ""
    policy: str = ""
    error: str | None = None
    repeats: str | None = None


@dataclass(frozen=True)
class BeginWait:
    """Make a call pending."""

    wait: CallWait


@dataclass(frozen=True, kw_only=True)
class Start(StartDetails):
    """Begin an attempt at a call that has passed every gate."""


@dataclass(frozen=True)
class AbortStart:
    """End a call whose run was cancelled after the start was recorded and before the tool was invoked."""


class Ending(Enum):
    """How an attempt at a call ended."""

    SUCCEEDED = auto()
    FAILED = auto()
    """This attempt certainly changed nothing."""
    UNCERTAIN = auto()
    """The attempt failed, but may have changed something."""
    LOST = auto()
    """No answer came."""
    RESULT_UNUSABLE = auto()
    """A read returned a result that cannot be stored."""
    RESULT_BLOCKED = auto()
    """A read returned a result that a shield blocked."""


@dataclass(frozen=True, kw_only=True)
class Finish(EndDetails):
    """Record what came of an attempt: as the tool returned it, the application submitted it or `reconcile` found it."""

    ending: Ending


# From people and applications


@dataclass(frozen=True, kw_only=True)
class Decide:
    """What the commands of people and applications have in common."""

    by: str | None
    version: int | None = None
    """The call's version when it was shown. The command is refused if the call has changed since."""


@dataclass(frozen=True)
class Edit:
    """An approver's new arguments for a call."""

    given: JsonObject
    arguments: JsonObject
    """`given` after validation."""
    summary: str = ""
    """The tool's own sentence about the new arguments, if there is one."""


@dataclass(frozen=True, kw_only=True)
class Approve(Decide):
    """Let a call run. Where the rule wants a separate approver, an edit is passed on to someone else instead."""

    by: str
    tier: str | None = None
    """None for an admin, who decides with the highest tier that the tool is granted to."""
    edit: Edit | None = None


@dataclass(frozen=True, kw_only=True)
class Reject(Decide):
    """End a call that waits for an approval, an external result or an answer."""

    by: str
    tier: str | None = None
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Submit(Decide):
    """Give a call its external result, or the answer to its question."""

    value: Json = None


@dataclass(frozen=True, kw_only=True)
class Resolve(Decide):
    """Say whether a call with an unknown or uncertain outcome took effect. With no `by`, its `reconcile` said so."""

    happened: bool


# From expiry, recovery and cancellation


@dataclass(frozen=True)
class Expire:
    """Reject a call on which nobody decided in time."""


@dataclass(frozen=True)
class Retry:
    """Queue a call again without asking anyone: it waits for an agent, or it was lost and is safe to repeat."""

    idempotent: bool = False
    """Whether the present policy treats the tool as idempotent."""


@dataclass(frozen=True)
class Interrupt:
    """Record that the process which was running a call has died."""


@dataclass(frozen=True)
class LoseInRestore:
    """Record that the store was restored to a time when the call was about to run, so it may have run since."""


@dataclass(frozen=True)
class Cancel:
    """End a call because its run is cancelled. A write that was handed out or cut off becomes unknown."""


@dataclass(frozen=True)
class CancelDamaged:
    """End a call of a damaged run, of which only the status is known."""


Command: TypeAlias = (
    RequestCall
    | Refuse
    | BeginWait
    | Start
    | AbortStart
    | Finish
    | Approve
    | Reject
    | Submit
    | Resolve
    | Expire
    | Retry
    | Interrupt
    | LoseInRestore
    | Cancel
    | CancelDamaged
)
