"""A tool group of a Llama Stack server."""

from collections.abc import Mapping
from typing import Literal

from sayso.core.errors import ConfigError
from sayso.core.settings import Credential
from sayso.sources.connection import Connection
from sayso.sources.placeholders import check_credentials
from sayso.sources.remote import RemoteSource, load, validate_url
from sayso.sources.sessions import MAX_SESSIONS, SESSION_IDLE


class LlamaStackSource(RemoteSource):
    """A tool group, or on servers after 0.6.1, which have none, the MCP server behind the connector of that name.

    `headers` go to Llama Stack only, never to a connector. `timeout` is for connecting and listing, not for calls.
    """

    def __init__(
        self,
        name: str,
        *,
        url: str,
        tool_group: str,
        headers: Mapping[str, Credential] | None = None,
        untrusted: bool | None = None,
        timeout: float | str = 30,
        repeats: Literal["allow"] | None = None,
        errors: Literal["certain"] | None = None,
        sessions: Literal["user", "shared"] = "user",
        max_sessions: int = MAX_SESSIONS,
        session_idle: float | str = SESSION_IDLE,
    ) -> None:
        if not tool_group.strip():
            raise ConfigError(f"The Llama Stack source {name!r} needs a `tool_group`, such as 'mcp::files'.")
        check_credentials(name, "headers", headers or {})
        super().__init__(
            name,
            headers,
            untrusted,
            timeout,
            repeats=repeats,
            errors=errors,
            sessions=sessions,
            max_sessions=max_sessions,
            session_idle=session_idle,
        )
        self._url = validate_url(name, url).rstrip("/").removesuffix("/v1")
        self._group = tool_group.strip()

    async def _connect(self, secrets: dict[str, str]) -> Connection:
        from sayso.sources.llama_connection import ToolGroupConnection, connector_url

        if (url := await connector_url(self._url, secrets, self._group)) is None:
            return ToolGroupConnection(self._url, secrets, self._group)
        await load("sayso.sources.mcp_connection", needs="mcp")
        from sayso.sources.mcp_connection import HttpConnection

        return HttpConnection(validate_url(self.name, url), {})
