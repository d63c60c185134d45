"""Three ways to use the command line: in this process, as a process of its own, and at a terminal."""

import io
import json
import os
import re
import select
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from unittest.mock import patch

from sayso.cli import execute

COMMAND = [sys.executable, "-m", "sayso"]


@dataclass(frozen=True)
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def ok(self):
        assert self.status == 0, self
        return self

    def refused(self, status, *words):
        """It failed with one line, and nothing else."""
        assert (self.status, self.out, self.err.count("\n")) == (status, "", 1), self
        assert all(word in self.err for word in words), self


def sayso(*arguments, input=""):
    """In this process, with no terminal."""
    out, err = io.StringIO(), io.StringIO()
    stdin = io.TextIOWrapper(io.BytesIO(input if isinstance(input, bytes) else input.encode()), "utf-8")
    with redirect_stdout(out), redirect_stderr(err), patch("sys.stdin", stdin):
        status = execute([str(argument) for argument in arguments])
    return Ran(status, out.getvalue(), err.getvalue())


def spawn(*arguments, input="", env=None, command=COMMAND):
    """As a process of its own, with no terminal."""
    done = subprocess.run(
        [*command, *map(str, arguments)],
        input=input,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
    )
    return Ran(done.returncode, done.stdout, done.stderr)


class Terminal:
    """A process whose controlling terminal is a pty. `screen` is all that it has shown, without colours."""

    def __init__(self, *arguments):
        self._master, slave = os.openpty()
        script = "import os, sys; os.login_tty(0); from sayso.cli import main; sys.exit(main())"
        command = [sys.executable, "-c", script, *arguments]
        self.process = subprocess.Popen(
            command, stdin=slave, stdout=slave, stderr=slave, env=os.environ | {"TERM": "xterm"}
        )
        os.close(slave)
        self.raw, self._seen = b"", 0

    @property
    def screen(self):
        return re.sub(r"\x1b\[(?:\d+m|\?\d+[hl])|\r", "", self.raw.decode(errors="replace"))

    def _read(self):
        """False once the process has closed the terminal."""
        if not select.select([self._master], [], [], 0.1)[0]:
            return True
        with suppress(OSError):
            self.raw += (data := os.read(self._master, 65536))
            return bool(data)
        return False

    def expect(self, text, then=""):
        """Waits for text that has not been expected before, then types."""
        deadline = time.monotonic() + 30
        while (found := self.screen.find(text, self._seen)) < 0:
            assert self._read() and time.monotonic() < deadline, f"{text!r} is not in:\n{self.screen}"
        self._seen = found + len(text)
        self.type(then)

    def type(self, keys):
        if keys:
            os.write(self._master, keys.encode())

    def status(self):
        deadline = time.monotonic() + 30
        while self._read():
            assert time.monotonic() < deadline, f"It did not end:\n{self.screen}"
        return self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
