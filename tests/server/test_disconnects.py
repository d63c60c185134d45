"""A client that hangs up before its body has arrived is no error of the server's."""

from sayso import load
from sayso.server.app import create_app
from tests.server.accounts import Accounts
from tests.server.gateway.kit import make_project


async def test_a_request_with_a_key_whose_body_never_comes(tmp_path):
    sent = []

    async def receive():
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    with load(make_project(tmp_path / "project")) as project:
        app = create_app(project)
        _, token = Accounts(project).create_token("a client", by="test", agent="support")
        headers = {"host": "localhost", "authorization": f"Bearer {token}", "idempotency-key": "1"}
        scope = {
            "type": "http",
            "scheme": "http",
            "method": "POST",
            "path": "/api/v1/agents/support/runs",
            "query_string": b"",
            "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
        }
        await app(scope, receive, send)
        assert (sent[0]["status"], project.runtime.runs()) == (400, [])
