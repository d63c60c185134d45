"""Makes `formats/1-server.db.gz`: the store of a server of the first release, with every kind of record that it wrote.

It must run on that release's code, and is never made again:

    mkdir /tmp/release && git archive 48b1c04 | tar -x -C /tmp/release
    cp tests/store/migrations/released_server.py /tmp/release/tests/store && cd /tmp/release
    PYTHONPATH=src python -m tests.store.released_server
"""

import gzip
import json
import os
import secrets
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from sayso import Rule, load
from sayso.store import migrations
from sayso.store.keys import Key
from sayso.testing import call
from tests.server.kit import CRM, add_users, eventually, ok, reaches, script, sign_in, write_project
from tests.server.live import serving

FILE = Path(__file__).parent.parent / "formats" / "1-server.db.gz"
KEY = Key(bytes(range(32)))
RANDOM = "x" * 43
"""Stands for the random part of the cookie, the set-up code and each bearer, so that the tests know them."""
CACHED_TOOL = '''
from sayso import tool

@tool(severity="read-only", cache_for="1d")
def rate(currency: str) -> float:
    """Look up an exchange rate."""
    return 11.5
'''
START = {"json": {"prompt": "Hello"}, "headers": {"Idempotency-Key": "once"}}


class Receiver(BaseHTTPRequestHandler):
    """Takes the webhook. It answers with an error for the calls of the user `refused`."""

    def do_POST(self):
        user = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["data"]["user"]
        self.send_response(500 if user == "refused" else 204)
        self.end_headers()
        self.server.seen.append((user, self.headers["webhook-id"]))

    def log_message(self, *_):
        pass


@contextmanager
def project_with_webhook(folder, location):
    """Yields the project, and the user and id of each message that its webhook has been sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        more = f'[server]\nwebhook_url = "http://127.0.0.1:{server.server_port}"\nwebhook_secret = "a secret of ours"\n'
        write_project(folder, f'{CRM}[sources.bank]\nkind = "python"\nmodule = "bank.py"\n{more}')
        (folder / "bank.py").write_text(CACHED_TOOL)
        with load(folder, store=location) as project:
            yield project, server.seen
        server.shutdown()


def a2a(client, method, **params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return ok(client.post("/a2a/support", json=request, headers={"A2A-Version": "1.0"}))["result"]


def a2a_send(client, text, **fields):
    message = {"messageId": text, "role": "ROLE_USER", "parts": [{"text": text}], **fields}
    return a2a(client, "SendMessage", message=message)["task"]


def make(folder, location):
    with project_with_webhook(folder, location) as (project, seen), serving(project) as live:
        runtime, admin = project.runtime, project.runtime.admin
        live.site.sessions.first_admin_code()
        add_users(live.accounts)
        dana = sign_in(live.client(), "dana")
        live.token("omar's", user="omar", expires_in="30d")
        live.token("expired", metrics=True, expires_in=1)
        live.token("back end", agent="support", any_user=True)
        app = live.client(live.token("app", agent="support", user="u1"))

        script(project, "Hi", call("ask_user", question="Which?"), "Done", "Other")
        reaches(app, ok(app.post("/api/v1/agents/support/runs", **START))["id"], "completed")
        asking = a2a_send(app, "Ask me", contextId="first")
        a2a_send(app, "The red one", taskId=asking["id"])
        a2a_send(app, "Something else", contextId="second")

        admin.set_secret("payments", "not-a-real-key", by="dana")
        admin.set_setting("shop.refund", "api_key", {"secret": "payments"}, by="dana")
        admin.set_setting("shop.refund", "currency", "NOK", by="dana")
        admin.set_rule(Rule(source="shop", operation="add_note", deny_when="args.text == 'no'"), by="dana")
        ok(dana.put("/api/v1/agents/desktop/tools/shop.find_order", json={"on": False}))
        ok(dana.post("/api/v1/agents", json={"name": "stored", "role": "editor"}))
        ok(dana.get("/api/v1/tools"))  # which pins the tools of the MCP server
        assert runtime.call("bank.rate", {"currency": "NOK"}, user="u1").status == "ok"

        for user in ("delivered", "refused"):
            runtime.call("shop.refund", {"order": "A1", "cents": 100}, role="operator", user=user)
        eventually(lambda: {"delivered", "refused"} <= {user for user, _ in seen})
        outcomes = "SELECT count(*) FROM records WHERE value = '\"delivered\"'"
        eventually(lambda: runtime.store.db.read(lambda tx: tx.execute(outcomes).fetchone()[0]) == len(seen) - 1)
        assert ok(dana.post("/api/v1/log/verification"))["ok"]


if __name__ == "__main__":
    assert len(migrations.MIGRATIONS) == 1, "This is not the first release's code."
    os.environ |= {"SAYSO_KEY": KEY.text, "no_proxy": "127.0.0.1"}
    secrets.token_urlsafe = lambda _: RANDOM
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder, "shop"), store := Path(folder, "store.db"))
        with Path(FILE.name).open("xb") as file:
            file.write(gzip.compress(store.read_bytes(), mtime=0))
