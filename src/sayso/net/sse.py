"""A parser of server-sent events, for bytes that arrive in arbitrary chunks."""

from codecs import BOM_UTF8


class EventStream:
    """Returns the data of each complete event. Event names are skipped: providers and MCP repeat them in the data."""

    def __init__(self, last_id: str = "") -> None:
        self.last_id = self._next_id = last_id
        """The id of the last complete event, from which the stream can be resumed."""
        self.retry: float | None = None
        """The seconds that the server asks a client to wait before it reconnects."""
        self.held = 0
        """Bytes received since the last event ended."""
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of the events that this chunk completes."""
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
                self.held, self.last_id = len(rest), self._next_id
                continue
            name, _, value = line.removeprefix(BOM_UTF8).partition(b":")
            if name == b"data":
                data.append(value.strip())
            elif name == b"id" and b"\0" not in value:
                self._next_id = value.strip().decode(errors="replace")
            elif name == b"retry" and value.strip().isdigit():
                self.retry = float(value) / 1000
        return events
