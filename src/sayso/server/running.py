"""Running the app on Uvicorn."""

import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn
import watchfiles
from starlette.responses import PlainTextResponse

from sayso.core.errors import ConfigError, SaysoError
from sayso.project import load
from sayso.server.app import create_app
from sayso.server.middleware import SecurityMiddleware
from sayso.services import sessions

GRACE_SECONDS = 10


def listen(host: str, port: int) -> socket.socket:
    """Return a listening socket. Port 0 takes a free one."""
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise ConfigError(f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port.") from None


def url_of(listener: socket.socket) -> str:
    """Return the URL at which a browser on this machine finds the server."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """Uvicorn's server, which calls `on_ready` once it listens, and ends event streams when it stops."""

    def __init__(self, app: SecurityMiddleware, on_ready: Callable[[], object]) -> None:
        config = uvicorn.Config(
            app,
            lifespan="on",
            ws="none",
            log_level="warning",
            access_log=False,
            server_header=False,
            forwarded_allow_ips=list(app.app_state.config.trusted_proxies),
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        super().__init__(config)
        self._app_state, self._on_ready = app.app_state, on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app_state.closing = True
        await super().shutdown(sockets)


def serve(folder: Path, listener: socket.socket, host: str) -> None:
    """Serve the project until a signal stops it."""
    with load(folder) as project:
        app = create_app(project, host=host)
        address = url_of(listener)
        lines = [f"Sayso is serving {project.folder} at {address}"]
        if code := sessions.new_setup_code(project.runtime):
            link = f"{app.app_state.config.origin or address}/setup?code={code}"
            lines.append(f"Create the first admin with this link, which works once: {link}")
        server = Server(app, lambda: print(*lines, sep="\n", flush=True))
        # Uvicorn raises the signal again once it has stopped. By default that would kill the process before it seals.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            server.run([listener])


def _serve_or_wait(folder: Path, listener: socket.socket, host: str) -> None:
    """Serve the project. If it does not load, answer every request with 503 until the next reload."""
    try:
        serve(folder, listener, host)
    except SaysoError as error:
        print(f"{error}\nWaiting for the next change.", flush=True)
        notice = PlainTextResponse("The project does not load. The terminal of `sayso serve` says why.", 503)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(notice.__call__, lifespan="off", log_level="error", interface="asgi3")).run(
                [listener]
            )


def serve_reloading(folder: Path, listener: socket.socket, host: str) -> None:
    """Serve from a child process, and start another when code or `sayso.toml` changes. The port stays open."""
    watchfiles.run_process(
        folder,
        target=_serve_or_wait,
        args=(folder, listener, host),
        watch_filter=watchfiles.PythonFilter(extra_extensions=[".toml"]),
        callback=lambda _: print("A file changed. Reloading.", flush=True),
        sigint_timeout=2 * GRACE_SECONDS,
    )
