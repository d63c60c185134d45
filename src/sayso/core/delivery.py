"""Tracking whether a remote call has been sent. The source and the pipeline run on different threads."""

import threading

from sayso.core.errors import ToolError


class Delivery:
    """A call counts as sent, unless its source has said that it is still holding the call."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held = self._withdrawn = False

    def hold(self) -> None:
        """Record that the source has not sent the call yet. The source must call `release` before sending."""
        self._held = True

    def release(self) -> None:
        """Record that the source is about to send the call. Raises ToolError if the call was withdrawn."""
        with self._lock:
            if self._withdrawn:
                raise ToolError("it was given up before it could be sent")
            self._held = False

    def withdraw(self) -> bool:
        """Give the call up. Returns True if it has not been sent, in which case it never will be."""
        with self._lock:
            self._withdrawn = True
            return self._held
