"""Progress over HTTP: a response that is plain JSON unless a notification comes first, and then an event stream."""

from starlette.types import Message, Send

from sayso.core.json import dumps
from sayso.server.gateway.progress import ProgressSender

_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]


class ProgressResponse:
    """Wraps an ASGI `send`. Enter `progress`, and within it give this object's `send` to what writes the response."""

    def __init__(self, send: Send, token: int | str) -> None:
        self._send, self._token = send, token
        self._streaming = False
        self._body = b""
        self.progress = ProgressSender(self._notify)

    async def send(self, message: Message) -> None:
        """Pass the response on, either as it is or as the stream's last event."""
        await self.progress.finish()
        if not self._streaming:
            await self._send(message)
        elif message["type"] == "http.response.body":
            self._body += message.get("body", b"")
            if not message.get("more_body"):
                await self._event(self._body, more=False)

    async def _notify(self, progress: float, total: float | None) -> None:
        if not self._streaming:
            self._streaming = True
            await self._send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
        params = {"progressToken": self._token, "progress": progress} | ({} if total is None else {"total": total})
        notification = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
        await self._event(dumps(notification).encode(), more=True)

    async def _event(self, line: bytes, *, more: bool) -> None:
        event = b"event: message\ndata: " + line + b"\n\n" if line else b""
        await self._send({"type": "http.response.body", "body": event, "more_body": more})
