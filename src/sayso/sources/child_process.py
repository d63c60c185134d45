"""A server run as a child process. It ends when Sayso's process does, even if that is killed."""

import asyncio
import os
import shutil
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Self

import psutil
from mcp.client.stdio import get_default_environment

from sayso.core.errors import ToolError
from sayso.sources.connection import MAX_MESSAGE

GRACE_SECONDS = 1
LOG_BYTES = 16_384
# The watchdog leads the child's process group and waits on a pipe from Sayso, which closes even on SIGKILL.
WATCHDOG = f"trap '' TERM HUP INT; read _; kill -s TERM 0; sleep {GRACE_SECONDS}; kill -s KILL 0"


@dataclass(frozen=True)
class Command:
    """How to start a server. It gets `env`, and otherwise only the few variables that any program needs."""

    program: str
    args: Sequence[str]
    env: Mapping[str, str]
    cwd: Path


class ChildProcess:
    """A running command. Its stderr is captured and not passed on, because servers log their credentials."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader

    def __init__(self, command: Command) -> None:
        self._command = command
        self._log = b""
        self._watchdog: asyncio.subprocess.Process | None = None

    async def __aenter__(self) -> Self:
        command = self._command
        locale = {name: os.environ[name] for name in ("LANG", "LC_ALL", "TMPDIR", "TZ") if name in os.environ}
        env = {**get_default_environment(), **locale, **command.env}
        program = command.program
        if sys.platform == "win32":
            program = shutil.which(program) or program  # finds npx.cmd
        else:
            self._watchdog = await asyncio.create_subprocess_shell(
                WATCHDOG, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env={"PATH": os.defpath}, process_group=0
            )
        try:
            self._process = await asyncio.create_subprocess_exec(
                *(program, *command.args),
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                env=env,
                cwd=command.cwd,
                limit=MAX_MESSAGE,
                process_group=self._watchdog.pid if self._watchdog else None,
            )
        except BaseException as error:
            await self._end_group()
            if isinstance(error, OSError):
                raise ToolError(f"{program!r} cannot be started ({error}); check `command` and `cwd`") from None
            raise
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self.stdin, self.stdout = self._process.stdin, self._process.stdout
        self._logging = asyncio.create_task(self._keep_log(self._process.stderr))
        return self

    async def __aexit__(self, *_: object) -> None:
        family = self._process_tree()  # now, while those that left the process group can still be traced
        self.stdin.close()
        draining = asyncio.create_task(self._drain())
        for end in (psutil.Process.terminate, psutil.Process.kill):
            await self.exit_status()
            for member in family:
                with suppress(psutil.Error):
                    end(member)
        await self._end_group()
        await asyncio.wait([draining, self._logging], timeout=GRACE_SECONDS)
        await self.exit_status()
        draining.cancel()
        self._logging.cancel()

    async def exit_status(self) -> int | None:
        """Returns the exit status, or None if the process does not end within GRACE_SECONDS."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), GRACE_SECONDS)
        return self._process.returncode

    def stderr_tail(self) -> str:
        """Returns the last lines of stderr, with the values of `env` masked."""
        text = self._log.decode(errors="replace")
        secrets = {line.strip() for value in self._command.env.values() for line in value.splitlines()}
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "[redacted]") if len(secret) > 3 else text
        lines = [f"\n  {line[:300]}" for line in text.splitlines() if line.strip()]
        whole = lines[1:] if len(self._log) == LOG_BYTES else lines  # a cut line may begin with half a secret
        return f" Its last lines on stderr:{''.join(whole[-12:])}" if whole else ""

    def _process_tree(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if self._process.returncode is None:
                process = psutil.Process(self._process.pid)
                return [process, *process.children(recursive=True)]
        return []

    async def _end_group(self) -> None:
        if self._watchdog and self._watchdog.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)
            await self._watchdog.wait()

    async def _keep_log(self, stderr: asyncio.StreamReader) -> None:
        while chunk := await stderr.read(1 << 16):
            self._log = (self._log + chunk)[-LOG_BYTES:]

    async def _drain(self) -> None:
        """Discards the child's output. A process that is blocked in a write cannot notice that its input has closed."""
        while await self.stdout.read(1 << 20):
            pass
