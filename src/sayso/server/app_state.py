"""What all of one server's requests share."""

from sayso.project import Project
from sayso.server.config import ServerConfig
from sayso.server.verification import Verifier
from sayso.workers import Background


class AppState:
    """A project, as one server process serves it."""

    background: Background
    """Advances runs in the background. It is set at the start of the app's lifespan."""

    def __init__(self, project: Project) -> None:
        self.project, self.runtime, self.store = project, project.runtime, project.runtime.store
        self.config = ServerConfig.of(project)
        self.verifier = Verifier(self.runtime)
        self.streams = 0
        """How many event streams are open."""
        self.closing = False
        """Set when the process is about to stop, so that streams end and their clients reconnect elsewhere."""
