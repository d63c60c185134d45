"""The tools of an MCP server."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from sayso.core.errors import ConfigError
from sayso.core.settings import Credential
from sayso.sources.connection import Connection
from sayso.sources.placeholders import check_arguments, check_credentials, check_text
from sayso.sources.remote import RemoteSource, validate_url
from sayso.sources.sessions import MAX_CHILDREN, MAX_SESSIONS, SESSION_IDLE


class McpSource(RemoteSource):
    """An MCP server: a child process (`command`, `args`, `env`, `cwd`), or streamable HTTP (`url`, `headers`).

    `untrusted` says whether results are untrusted content, whatever the server's hints say. `timeout` covers connecting
    and listing, not calls. Each user has their own session or child process, unless `sessions` is "shared".
    """

    _protocol_module = "sayso.sources.mcp_connection", "mcp"

    def __init__(
        self,
        name: str,
        *,
        command: str | None = None,
        args: Sequence[str] = (),
        env: Mapping[str, Credential] | None = None,
        cwd: Path | str | None = None,
        url: str | None = None,
        headers: Mapping[str, Credential] | None = None,
        untrusted: bool | None = None,
        timeout: float | str = 30,
        repeats: Literal["allow"] | None = None,
        errors: Literal["certain"] | None = None,
        sessions: Literal["user", "shared"] = "user",
        max_sessions: int | None = None,
        session_idle: float | str = SESSION_IDLE,
    ) -> None:
        if bool(command) == bool(url):
            raise ConfigError(f"The MCP source {name!r} needs either a `command` or a `url`, and not both.")
        if command and headers:
            raise ConfigError(f"The MCP source {name!r} has a `command`, which takes `env` and not `headers`.")
        if url and (args or env or cwd):
            raise ConfigError(f"The MCP source {name!r} has a `url`, which takes no `args`, `env` or `cwd`.")
        if isinstance(args, str):
            raise ConfigError(f"The `args` of the MCP source {name!r} must be a list, such as {args.split()}.")
        check_credentials(name, "env" if env else "headers", env or headers or {})
        check_text(name, "command", command or "")
        check_text(name, "cwd", str(cwd or ""))
        check_arguments(name, command or "", args, env or {})
        if max_sessions is None:
            max_sessions = MAX_CHILDREN if command else MAX_SESSIONS
        super().__init__(
            name,
            env or headers,
            untrusted,
            timeout,
            repeats=repeats,
            errors=errors,
            sessions=sessions,
            max_sessions=max_sessions,
            session_idle=session_idle,
        )
        self._url = validate_url(name, url) if url else None
        self._command, self._args, self._cwd = command or "", tuple(args), Path(cwd or "").expanduser().absolute()

    async def _connect(self, secrets: dict[str, str]) -> Connection:
        from sayso.sources.child_process import Command
        from sayso.sources.mcp_connection import HttpConnection, StdioConnection

        if self._url:
            return HttpConnection(self._url, secrets)
        return StdioConnection(Command(self._command, self._args, secrets, self._cwd))
