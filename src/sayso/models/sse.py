"""Server-sent events, from bytes that are cut anywhere."""

from codecs import BOM_UTF8


class EventStream:
    """Gives the data of each whole event. Names and ids are skipped: every provider repeats them in the data."""

    def __init__(self) -> None:
        self.held = 0
        """Bytes received since the last event ended."""
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes."""
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        last = chunk[-1:]
        self._after_cr = last == b"\r"
        self.held += len(chunk)
        lines = chunk.splitlines()
        rest = b"" if last in b"\r\n" else lines.pop()
        if self._unfinished and lines:
            lines[0] = b"".join((*self._unfinished, lines[0]))
            self._unfinished = []
        if rest:
            self._unfinished.append(rest)

        events, data = [], self._data
        for line in lines:
            if not line:
                if event := b"\n".join(data):
                    events.append(event)
                data.clear()
                self.held = len(rest)
            elif line.startswith((b"data:", BOM_UTF8 + b"data:")):
                data.append(line.partition(b":")[2].strip())
        return events
