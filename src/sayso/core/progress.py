"""Passing a running call's progress from its source to whoever waits for the call."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeAlias

ProgressListener: TypeAlias = Callable[[float, float | None], None]
"""Takes the progress and the total, on any thread. It gets no text, which neither shields nor masking have seen."""

progress_listener: ContextVar[ProgressListener | None] = ContextVar("progress_listener", default=None)
"""Set by a caller for the calls that it makes."""
