"""A parser of streams with one JSON value on each line, for bytes that arrive in arbitrary chunks."""


class LineStream:
    """Returns each complete line that is not blank."""

    def __init__(self) -> None:
        self.held = 0
        """Bytes received since the last line ended."""
        self._unfinished: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the lines that this chunk completes."""
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join((*self._unfinished, lines[0]))
            self._unfinished, self.held = [], 0
        self._unfinished.append(rest)
        self.held += len(rest)
        return [line for line in lines if line.strip()]
