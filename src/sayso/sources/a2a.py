"""A remote A2A agent, as a tool."""

from collections.abc import Mapping
from typing import Literal

from sayso.core.settings import Credential
from sayso.sources.connection import Connection
from sayso.sources.placeholders import check_credentials
from sayso.sources.remote import RemoteSource, validate_url
from sayso.sources.sessions import MAX_SESSIONS, SESSION_IDLE


class A2ASource(RemoteSource):
    """An A2A agent. Its one operation, `ask`, takes a `message` and is described by the agent's card.

    `url` is the agent's address or that of its card. `timeout` is for fetching the card, not for calls.
    """

    _protocol_module = "sayso.sources.a2a_connection", "a2a"

    def __init__(
        self,
        name: str,
        *,
        url: str,
        headers: Mapping[str, Credential] | None = None,
        untrusted: bool | None = None,
        timeout: float | str = 30,
        repeats: Literal["allow"] | None = None,
        errors: Literal["certain"] | None = None,
        sessions: Literal["user", "shared"] = "user",
        max_sessions: int = MAX_SESSIONS,
        session_idle: float | str = SESSION_IDLE,
    ) -> None:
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
        self._url = validate_url(name, url)

    async def _connect(self, secrets: dict[str, str]) -> Connection:
        from sayso.sources.a2a_connection import A2AConnection

        return A2AConnection(self._url, secrets)
