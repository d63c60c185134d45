"""The webhook, against a real receiver on loopback."""

import base64
import hashlib
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from sayso import ConfigError
from sayso.server import webhook
from sayso.server.webhook_signing import signature
from sayso.store.repositories import deliveries
from tests.server.kit import eventually

KEY = b"a key of twenty-four byt"


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.seen.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 204)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(webhook, "RETRIES", (0.01,))
    monkeypatch.setattr(webhook, "LOOK_EVERY", 0.02)
    monkeypatch.setenv("HOOK_SECRET", f"whsec_{base64.b64encode(KEY).decode()}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.seen, server.statuses = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_each_wait_is_signed_retried_and_told_once_by_two_servers(receiver, start_server, location):
    table = f"""[server]
    public_url = "https://sayso.example.com"
    webhook_url = "http://127.0.0.1:{receiver.server_port}/hook"
    webhook_secret = {{ env = "HOOK_SECRET" }}"""
    receiver.statuses += [500, 307]
    runtime = start_server(table, store=location).project.runtime
    start_server(store=location)
    refund = runtime.call("shop.refund", {"order": "A1", "cents": 100}, role="operator", user="u1")
    eventually(lambda: len(receiver.seen) == 3)
    for path, headers, body in receiver.seen:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        expected = base64.b64encode(hmac.new(KEY, signed, hashlib.sha256).digest()).decode()
        assert (path, headers["webhook-signature"]) == ("/hook", f"v1,{expected}")
    assert len({headers["webhook-id"] for _, headers, _ in receiver.seen}) == 1
    told = Webhook(f"whsec_{base64.b64encode(KEY).decode()}").verify(body, dict(headers))["data"]
    assert (told["summary"], told["url"]) == (refund.summary, f"https://sayso.example.com/approvals#{refund.id}")

    runtime.resume(refund.run_id)  # which adds events to the run, and no new wait
    runtime.call("shop.book_courier", {"order": "A1"}, role="operator")
    eventually(lambda: len(receiver.seen) > 3)
    runtime.call("basics.ask_user", {"question": "Which?"})
    eventually(lambda: len(receiver.seen) > 4)
    later = [json.loads(body)["data"] for _, _, body in receiver.seen[3:]]
    assert [(each["status"], each["waits_for"]) for each in later] == [("unknown", None), ("pending", "question")]


def test_an_erased_call_or_an_unforeseen_error_does_not_end_deliveries(receiver, start_server, monkeypatch):
    due, faults = deliveries.due, [RuntimeError("unforeseen")]

    def failing_once(tx, limit):
        if faults:
            raise faults.pop()
        return due(tx, limit)

    monkeypatch.setattr(deliveries, "due", failing_once)
    monkeypatch.setattr(webhook, "LONGEST_PAUSE", 0.02)
    table = f'[server]\nwebhook_url = "http://127.0.0.1:{receiver.server_port}"\nwebhook_secret = "a secret of ours"'
    runtime = start_server(table).project.runtime
    runtime.call("shop.book_courier", {"order": "A1"}, role="operator", user="u1")
    runtime.erase("u1")
    refund = runtime.call("shop.refund", {"order": "A1", "cents": 100}, role="operator")
    eventually(lambda: any(refund.id.encode() in body for _, _, body in receiver.seen))


def signed_with(secret):
    timestamp = str(int(time.time()))
    signed = signature(secret, "msg_1", timestamp, b"[]")
    return b"[]", {"webhook-id": "msg_1", "webhook-timestamp": timestamp, "webhook-signature": signed}


@pytest.mark.parametrize("secret", ["whsec_c2Vjb25kIGtleQ", "c2Vjb25kIGtleQ==", "9f86d081884c7d65", "correct-horse_42"])
def test_the_standard_library_accepts_the_secret_as_it_is_written(secret):
    assert Webhook(secret).verify(*signed_with(secret)) == []
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(*signed_with("another secret"))


@pytest.mark.parametrize("secret", ["9f86d081884c7d65", "a secret of ours", "Schlüssel", "!!!"])
def test_a_secret_without_the_prefix_is_also_a_key_as_it_is(secret):
    assert Webhook(secret.encode()).verify(*signed_with(secret)) == []


@pytest.mark.parametrize("secret", ["whsec_", "whsec_abcde", "whsec_ü"])
def test_a_prefixed_secret_that_is_not_base64_is_named(secret):
    with pytest.raises(ConfigError, match="must be base64"):
        signed_with(secret)
