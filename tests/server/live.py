"""A real server on a free loopback port, in a thread of the test's process.

with load(folder) as project, serving(project) as live:
    httpx.post(f"{live.url}/mcp/support", headers=bearer(live.token(agent="support")), ...)
"""

import itertools
import ssl
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import httpx

from sayso.server.app import create_app
from sayso.server.app_state import AppState
from sayso.server.running import Server, listen, url_of
from tests.server.accounts import Accounts

_numbers = itertools.count(1)
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used, and quicker to make than httpx's own


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@dataclass
class Live:
    url: str
    app_state: AppState
    clients: ExitStack

    @property
    def project(self):
        return self.app_state.project

    @property
    def accounts(self):
        return Accounts(self.project)

    def token(self, name=None, **scope):
        """A new token's bearer. `scope` is `agent=`, `user=`, `any_user=` or `metrics=`."""
        return self.accounts.create_token(name or f"test {next(_numbers)}", by="test", **scope)[1]

    def client(self, token=None):
        """A client that is closed with the server."""
        headers = bearer(token) if token else {}
        client = httpx.Client(base_url=self.url, headers=headers, timeout=30, trust_env=False, verify=_TLS)
        self.clients.callback(client.close)
        return client

    def acting(self, **scope):
        """A client with a new token."""
        return self.client(self.token(**scope))


@contextmanager
def serving(project):
    """Serves the project, which stays the caller's to close."""
    app, ready = create_app(project), threading.Event()
    server = Server(app, ready.set)
    with listen("127.0.0.1", 0) as listener:
        url = url_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            while not ready.wait(0.05):
                assert thread.is_alive(), "the server did not start"
            with ExitStack() as clients:
                yield Live(url, app.app_state, clients)
        finally:
            server.should_exit = True
            thread.join(30)
