"""Applies shields to content, in order, and fails closed."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial

from sayso.core.json import Json, plain
from sayso.core.shield import Action, Alarm, Content, Shield, Stage
from sayso.core.threads import call_any


@dataclass(frozen=True)
class Screening:
    """The result of applying shields to some content."""

    value: Json
    """The content after any redactions. It must not be used if `blocked` is set."""
    alarms: tuple[tuple[str, Alarm], ...] = ()
    """Each alarm with its shield's name, in order. Replacements are removed, so the alarms are safe to log."""

    @property
    def blocked(self) -> str | None:
        """A sentence that says which shield blocked the content, and why."""
        for name, alarm in self.alarms:
            if alarm.action is Action.BLOCK:
                return f"Blocked by the shield {name!r}: {alarm.reason.rstrip('.')}."
        return None

    @property
    def flagged(self) -> bool:
        """Whether the content passed, but is not to be trusted."""
        return any(alarm.action is Action.FLAG for _, alarm in self.alarms)

    @property
    def changed(self) -> bool:
        """Whether something was redacted."""
        return any(alarm.action is Action.REDACT for _, alarm in self.alarms)


def watches(shields: Sequence[Shield], stage: Stage | str) -> bool:
    """Whether any of the shields looks at this stage. Raises ConfigError for a stage that does not exist."""
    return any(Stage(stage) in _stages(shield) for shield in shields)


async def screen(shields: Sequence[Shield], content: Content, timeout: float) -> Screening:
    """Apply the shields in order until one blocks. Each sees the earlier redactions, and has `timeout` seconds."""
    alarms = []
    for shield in shields:
        if (alarm := await _run_check(shield, content, timeout)) is None:
            continue
        alarms.append((getattr(shield, "name", type(shield).__name__), Alarm(alarm.action, alarm.reason)))
        if alarm.action is Action.BLOCK:
            break
        if alarm.action is Action.REDACT:
            content = replace(content, value=alarm.replacement)
    return Screening(content.value, tuple(alarms))


def as_tuple(words: str | Iterable[str]) -> tuple[str, ...]:
    """Return the strings as a tuple. A single string becomes one item, not its letters."""
    return (words,) if isinstance(words, str) else tuple(words)


def _stages(shield: Shield) -> Sequence[Stage]:
    stages = getattr(shield, "stages", None)
    return tuple(Stage) if stages is None else [Stage(stage) for stage in as_tuple(stages)]


def _applies(shield: Shield, content: Content) -> bool:
    waived = as_tuple(getattr(shield, "waive", None) or ())
    if content.tool is not None and any(fnmatchcase(content.tool, pattern) for pattern in waived):
        return False
    return content.stage in _stages(shield)


async def _run_check(shield: Shield, content: Content, timeout: float) -> Alarm | None:
    deadline = None
    try:
        if not _applies(shield, content):
            return None
        started = time.monotonic()
        async with asyncio.timeout(timeout) as deadline:
            verdict = await call_any(partial(shield.check, content), "shield")
        # An async check that never yields, or swallows its cancellation, comes back late instead of raising.
        if not deadline.expired() and time.monotonic() - started <= timeout:
            return _as_alarm(verdict, content)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        if deadline is None or not deadline.expired():
            return Alarm(Action.BLOCK, f"its check failed with {type(error).__name__}")  # the text may quote content
    return Alarm(Action.BLOCK, f"its check timed out after {timeout:g} s")


def _as_alarm(verdict: object, content: Content) -> Alarm | None:
    if verdict is None:
        return None
    if not isinstance(verdict, Alarm):
        return Alarm(Action.BLOCK, f"its check returned {type(verdict).__name__}, not an Alarm or None")
    action, replacement = Action(verdict.action), None
    if action is Action.REDACT:
        replacement = plain(verdict.replacement)
        # A result can become anything. Text has to stay text, and arguments an object.
        if replacement is None or (content.stage != Stage.RESULT and type(replacement) is not type(content.value)):
            return Alarm(Action.BLOCK, "its check redacted without a replacement of the content's type")
    return Alarm(action, str(verdict.reason), replacement)
