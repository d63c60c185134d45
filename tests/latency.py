"""A TCP proxy on loopback that makes a server seem far away, and counts the round trips to it."""

import asyncio
import selectors
import threading
from collections import deque


class _Side(asyncio.Protocol):
    """One end of a proxied connection. What it receives goes to its peer after `delay`, in order. None is the end."""

    def __init__(self, delay=0.0, peer=None):
        self.delay, self.peer, self.transport = delay, peer, None
        self.in_transit = deque()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.in_transit.append(data)
        if self.delay:
            asyncio.get_running_loop().call_later(self.delay, self._deliver)
        else:
            self._deliver()

    def connection_lost(self, error):
        if self.peer:
            _Side.data_received(self, None)

    def _deliver(self):
        if (data := self.in_transit.popleft()) is None:
            self.peer.transport.close()
        elif not self.peer.transport.is_closing():
            self.peer.transport.write(data)


class _Client(_Side):
    def __init__(self, proxy):
        super().__init__(proxy.round_trip_ms / 1000)
        self.proxy = proxy

    def connection_made(self, transport):
        self.transport = transport
        transport.pause_reading()
        self.proxy.clients.add(self)
        self._connecting = asyncio.create_task(self._connect())

    async def _connect(self):
        try:
            address = ("127.0.0.1", self.proxy.server_port)
            _, self.peer = await asyncio.get_running_loop().create_connection(lambda: _Side(peer=self), *address)
        except OSError:
            self.transport.close()
        else:
            self.transport.resume_reading()

    def data_received(self, data):
        self.proxy.round_trips += 1
        super().data_received(data)

    def connection_lost(self, error):
        self.proxy.clients.discard(self)
        super().connection_lost(error)


class DelayingProxy:
    """A context manager. It adds the whole delay on the way to the server, which costs the least CPU."""

    def __init__(self, server_port, round_trip_ms):
        self.server_port, self.round_trip_ms = server_port, round_trip_ms
        self.round_trips = 0
        """How many pieces the clients have sent. A client that waits for each answer sends one for each request."""
        self.clients = set()

    def __enter__(self):
        self._loop = asyncio.SelectorEventLoop(selectors.SelectSelector())  # epoll waits in whole milliseconds
        self._server = self._loop.run_until_complete(self._loop.create_server(lambda: _Client(self), "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def url(self, direct):
        """Returns the URL that reaches the same database through this proxy."""
        return direct.replace(f":{self.server_port}/", f":{self.port}/")

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _close(self):
        self._server.close()
        for client in list(self.clients):
            for side in filter(None, (client, client.peer)):
                side.transport.abort()
        await asyncio.sleep(0)
