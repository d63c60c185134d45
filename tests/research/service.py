"""A mock of a JSON service, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, parts = self.server, urlsplit(self.path)
        server.requests.append((parts.path, dict(parse_qsl(parts.query)), self.headers))
        if server.reply is None:
            server.stopping.wait(5)
            return
        body = server.reply if isinstance(server.reply, bytes) else json.dumps(server.reply).encode()
        throttle = server.throttles.pop(0) if server.throttles else None
        self.send_response(server.status if throttle is None else 429)
        for name, value in (throttle or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", f"{server.url}/moved")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    """Answers with `status` and `reply`, or with None not at all. `requests` has each path, query and headers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.stopping = f"http://127.0.0.1:{server.server_port}", threading.Event()
        server.requests, server.status, server.reply = [], 200, {}
        server.throttles = []  # the headers of each 429 that comes first
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.stopping.set()
        server.shutdown()
