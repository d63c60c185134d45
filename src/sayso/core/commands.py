"""Everything that can be asked of a call. `sayso.core.transitions` turns a command into an event, or refuses it.

The commands are named tuples, which are several times quicker to define and to make than frozen dataclasses.
"""

from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from sayso.core.json import Json, JsonObject
from sayso.core.status import CallStatus
from sayso.core.values import Image, Severity
from sayso.core.waits import CallWait

# From the pipeline


class RequestCall(NamedTuple):
    """Add a call to its run. `name`, `wire_id` and `raw` are the tool's name, the id and the arguments as they came."""

    tool: str
    name: str = ""
    wire_id: str = ""
    raw: str = ""


class Refuse(NamedTuple):
    """End a call that a gate did not let through."""

    kind: CallStatus
    """Denied, invalid, blocked, limited, rejected or failed."""
    text: str
    rule: str = ""
    policy: str = ""
    error: str | None = None
    repeats: str | None = None


class BeginWait(NamedTuple):
    """Make a call pending."""

    wait: CallWait


class Start(NamedTuple):
    """Begin an attempt at a call that has passed every gate. The `Started` event explains the fields."""

    arguments: JsonObject
    severity: Severity
    given: JsonObject | None = None
    repaired: tuple[str, ...] = ()
    idempotent: bool = False
    idempotency_key: str | None = None
    definition: str = ""
    rule: str = ""
    policy: str = ""
    process: str = ""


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


class Finish(NamedTuple):
    """Record what came of an attempt: as the tool returned it, the application submitted it or `reconcile` found it.

    The `Ended` event explains the fields after `ending`.
    """

    ending: Ending
    content: Json = None
    sources: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    audit: Json = None
    error: str | None = None
    rule: str = ""
    latency_ms: float | None = None
    state: JsonObject | None = None
    preview: int | None = None
    untrusted: str | None = None
    cached: bool = False
    reported: bool = False
    late: str | None = None
    stopped: bool = False


# From people and applications. `version` is the call's version when it was shown to them: if it is given, the command
# is refused once the call has changed.


class Edit(NamedTuple):
    """An approver's new arguments for a call."""

    given: JsonObject
    arguments: JsonObject
    """`given` after validation."""
    summary: str = ""
    """The tool's own sentence about the new arguments, if there is one."""


class Approve(NamedTuple):
    """Let a call run. Where the rule wants a separate approver, an edit is passed on to someone else instead."""

    by: str
    tier: str | None = None
    """None for an admin, who decides with the highest tier that the tool is granted to."""
    edit: Edit | None = None
    version: int | None = None


class Reject(NamedTuple):
    """End a call that waits for an approval, an external result or an answer."""

    by: str
    tier: str | None = None
    reason: str = ""
    version: int | None = None


class Submit(NamedTuple):
    """Give a call its external result, or the answer to its question."""

    by: str | None
    value: Json = None
    version: int | None = None


class Resolve(NamedTuple):
    """Say whether a call with an unknown or uncertain outcome took effect. With no `by`, its `reconcile` said so."""

    by: str | None
    happened: bool
    version: int | None = None


Decide: TypeAlias = Approve | Reject | Submit | Resolve


# From expiry, recovery and cancellation


class Expire:
    """Reject a call on which nobody decided in time."""


class Requeue(NamedTuple):
    """Queue a call again without asking anyone: it waits for an agent, or it was lost and is safe to repeat."""

    idempotent: bool = False
    """Whether the present policy treats the tool as idempotent."""


class Interrupt:
    """Record that the process which was running a call has died."""


class LoseInRestore:
    """Record that the store was restored to a time when the call was about to run, so it may have run since."""


class Cancel:
    """End a call because its run is cancelled. A write that was handed out or cut off becomes unknown."""


class CancelDamaged:
    """End a call of a damaged run, of which only the status is known."""


Command: TypeAlias = (
    RequestCall
    | Refuse
    | BeginWait
    | Start
    | AbortStart
    | Finish
    | Decide
    | Expire
    | Requeue
    | Interrupt
    | LoseInRestore
    | Cancel
    | CancelDamaged
)
