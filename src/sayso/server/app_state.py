"""What all of one server's requests share."""

import asyncio

from sayso.agent import Agent
from sayso.core.errors import NotFound
from sayso.project import Project
from sayso.server.config import ServerConfig
from sayso.server.sessions import Sessions
from sayso.server.verification import Verifier
from sayso.services.accounts import Accounts
from sayso.workers import Background


class AppState:
    """A project, as one server process serves it."""

    background: Background
    """There from the start of the app's lifespan."""

    def __init__(self, project: Project) -> None:
        self.project, self.runtime, self.store = project, project.runtime, project.runtime.store
        self.config = ServerConfig.of(project)
        self.accounts = Accounts(self.store)
        self.sessions = Sessions(self.accounts)
        self.verifier = Verifier(self.runtime)
        self.streams = 0
        """How many event streams are open."""
        self.closing = False
        """Set when the process is about to stop, so that streams end and their clients reconnect elsewhere."""

    def agent(self, name: str) -> Agent:
        """An agent by name. Unlike the project's own error, this one names no others: they may not be the caller's."""
        try:
            return self.project.agents[name]
        except NotFound:
            raise NotFound(f"There is no agent {name[:64]!r}.") from None

    async def aagent(self, name: str) -> Agent:
        """The same, for the event loop. A stored agent is read from the store, which may be across a network."""
        at_hand = name in self.project.agents.declared or self.store.is_embedded
        return self.agent(name) if at_hand else await asyncio.to_thread(self.agent, name)
