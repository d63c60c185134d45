"""An ASGI application on a loopback port."""

import socket
import threading

import uvicorn


class Served:
    """Runs on a thread. Setting `app` swaps what answers, as a restart behind the same address would."""

    def __init__(self, app, port=0):
        self.app = app
        self.requests = []
        """The method, path and headers of each."""
        self._socket = socket.create_server(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = self._socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        config = uvicorn.Config(self._answer, interface="asgi3", log_config=None, timeout_graceful_shutdown=0.01)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)

    async def _answer(self, scope, receive, send):
        if scope["type"] == "http":
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            self.requests.append((scope["method"], scope["path"], headers))
        await self.app(scope, receive, send)

    @property
    def ready(self):
        return self._server.started

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.should_exit = True

    def stop(self):
        """Unlike leaving the block, this waits until it has."""
        self.__exit__()
        self._thread.join(10)


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]
