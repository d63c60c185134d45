"""A provider on loopback, which stands in for the vendors' services. It follows a script and keeps what it was sent."""

import json
import traceback
from collections import deque
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import pytest
from aiohttp import web

from sayso.core.messages import Request, ToolSpec, UserMessage
from sayso.models import open_model
from tests.models.formats import FORMATS, SAMPLING, Turn, framed

GET_ORDER = ToolSpec("get_order", "Look up an order.", {"type": "object", "properties": {"order": {"type": "string"}}})
ADD_NOTE = ToolSpec("add_note", "Add a note.", {"type": "object", "properties": {"text": {"type": "string"}}})
TOOLS = (GET_ORDER, ADD_NOTE)
HI = Request(messages=[UserMessage("Hi")])


def only(*prefixes):
    """Limits the `provider` fixture to these."""
    return pytest.mark.parametrize("provider", prefixes, indirect=True)


@dataclass
class Status:
    """An answer that is an error."""

    code: int
    message: str = "Something is wrong."
    headers: dict = field(default_factory=dict)
    fields: dict = field(default_factory=dict)
    """The error's other fields, such as `code`."""


def openrouter_error(message):
    """A provider's refusal as OpenRouter passes it on."""
    raw = json.dumps({"type": "error", "error": {"type": "invalid_request_error", "message": message}})
    return Status(400, "Provider returned error", fields={"code": 400, "metadata": {"raw": raw}})


@dataclass
class Stream:
    """These very events. With `drop`, the connection then closes without ending the body."""

    events: list
    drop: bool = False


class Provider:
    """A script's step is a Turn, a Status, a Stream, a response, or an async function of the request that gives one."""

    def __init__(self, prefix):
        self.prefix, self.format = prefix, FORMATS[prefix]
        self.script = deque()
        self.requests, self.bodies, self.seen, self.faults = [], [], [], []
        self.address = self.server_name = None
        self.loaded = []
        """The models that Ollama says it has in memory, or that another server lists."""
        self.rule = lambda body: None
        """May refuse a request with a Status, before it is read and in place of the script's next step."""

    def will(self, *steps):
        self.script.extend(steps)

    def model(self, name="m", **keywords):
        return open_model(f"{self.prefix}:{name}", **{"base_url": self.address, **keywords})

    async def list_loaded(self, request):
        return web.json_response({"models" if self.prefix == "ollama" else "data": self.loaded})

    async def handle(self, request):
        body = json.loads(await request.read())
        self.requests.append(request)
        self.bodies.append(body)
        try:
            assert request.path in self.format.paths, request.path
            if not (step := self.rule(body)):
                self.seen.append(self.format.read(body))
            if request.headers.get("anthropic-version", "") >= "2026-10-21" and (names := body.keys() & SAMPLING):
                step = Status(400, f"{min(names)}: Extra inputs are not permitted")
            else:
                step = step or self.script.popleft()
        except Exception:
            self.faults.append(traceback.format_exc())
            step = Status(418, self.faults[-1][-500:])
        if callable(step):
            step = await step(request)
        named = {"Server": self.server_name} if self.server_name else {}
        if isinstance(step, Turn):
            if not (body.get("stream") or request.query.get("alt") == "sse"):
                return web.json_response(self.format.whole(step), headers=named)
            step = Stream(self.format.events(step))
        if isinstance(step, Status):
            error = step.message if self.prefix == "ollama" else {"message": step.message, **step.fields}
            return web.json_response({"error": error}, status=step.code, headers=step.headers)
        if not isinstance(step, Stream):
            return step
        label = "application/x-ndjson" if self.prefix == "ollama" else "text/event-stream"
        response = web.StreamResponse(headers={"Content-Type": label, **named})
        await response.prepare(request)
        await response.write(b"".join(framed(self.prefix, step.events)))
        if step.drop:
            request.transport.close()
        return response


@asynccontextmanager
async def serving(prefix):
    """A running Provider. A request that its vendor would refuse fails the test."""
    provider = Provider(prefix)
    app = web.Application(client_max_size=64 << 20)
    app.router.add_post("/{path:.*}", provider.handle)
    app.router.add_get("/api/ps", provider.list_loaded)
    app.router.add_get("/v1/models", provider.list_loaded)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    provider.address = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    try:
        yield provider
    finally:
        await runner.cleanup()
    assert not provider.faults, provider.faults[0]
