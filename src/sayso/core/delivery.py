"""Whether a remote call has been sent. Its source and the pipeline that may give it up run on different threads."""

import threading

from sayso.core.errors import ToolError


class Delivery:
    """A call counts as sent unless its source says that it is still holding it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held = self._withdrawn = False

    def hold(self) -> None:
        """The source has not sent the call, and will call `release` before it does."""
        self._held = True

    def release(self) -> None:
        """The source is about to send the call. Raises ToolError if it has been withdrawn."""
        with self._lock:
            if self._withdrawn:
                raise ToolError("it was given up before it could be sent")
            self._held = False

    def withdraw(self) -> bool:
        """True if the call has not been sent. It then never will be."""
        with self._lock:
            self._withdrawn = True
            return self._held
