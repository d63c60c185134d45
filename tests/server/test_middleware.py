"""What every request passes first."""

import sys

import httpx
import pytest

from sayso import load
from sayso.core.errors import ConfigError
from sayso.server.app import create_app
from tests.server.kit import declared_for_now, ok, refused, sign_in, write_project

PLACES = ("/api/v1/agents/support/runs", "/mcp/support", "/a2a/support", "/a2a/support/.well-known/agent-card.json")


def test_only_known_names_and_addresses_are_answered(start_server):
    live = start_server('[server]\npublic_url = "https://Sayso.example.com:443/"\nallowed_hosts = ["inner.test:8080"]')
    client = live.acting(user="dana")
    for host in ("localhost:9", "127.0.0.1", "[::1]:80", "sayso.example.com", "INNER.test", "localhost."):
        assert client.get("/api/v1/me", headers={"Host": host}).status_code == 200, host
    for host in ("other.test", "localhost.other.test", "other.test@localhost", "127.0.0.1.other.test", "[", ""):
        for path in ("/", "/sign-in", *PLACES):
            assert "allowed_hosts" in refused(client.get(path, headers={"Host": host}), 421), host
    assert ok(live.client().get("/healthz", headers={"Host": "balancer.test"})) == {"status": "ok"}
    for origin in (live.url, "https://sayso.example.com"):
        ok(client.get("/api/v1/me", headers={"Origin": origin}))
    for origin in ("https://other.test", "null", "http://127.0.0.1:1", "http://sayso.example.com"):
        for path in ("/sign-in", *PLACES):
            assert "another site" in refused(client.post(path, headers={"Origin": origin}), 403)


def test_a_body_past_the_limit_is_refused_with_or_without_a_length(start_server):
    live = start_server("[limits]\nrequest_bytes = 1000")
    client = live.acting(agent="support")
    for path in (*PLACES, "/sign-in"):
        assert "1,000 bytes" in refused(client.post(path, content=b" " * 1001), 413)
        refused(client.post(path, content=iter([b" " * 600] * 2)), 413)
    pieces = iter([b'\xef\xbb\xbf{"prompt":', b' "in two pieces"}'])
    run = ok(client.post(PLACES[0], content=pieces, headers={"Content-Type": "application/json"}), 202)
    assert run["prompt"] == "in two pieces"


def test_the_protocols_need_that_agents_token(live):
    revoked = live.token("old", agent="support")
    live.accounts.revoke_token("old", by="test")
    for path in PLACES:
        for client in (live.client(), live.client("sayso_nonsense"), live.client(revoked)):
            response = client.post(path, content=b"{not json")
            assert (response.status_code, response.headers["WWW-Authenticate"][:6]) == (401, "Bearer")
        refused(live.acting(agent="analyst").post(path, json={}), 403)
    for client in (live.acting(user="dana"), live.acting(metrics=True)):
        refused(client.post("/mcp/support"), 403)
        refused(client.post("/mcp/"), 403)
    refused(sign_in(live.client(), "dana").post("/mcp/support"), 401)
    with declared_for_now(live.project, "gone"):
        orphan = live.acting(agent="gone")
    assert "no agent 'gone'" in refused(orphan.post("/mcp/gone"), 404)


def test_a_missing_extra_says_what_to_install(live, monkeypatch, caplog):
    for name in [name for name in sys.modules if name.startswith(("sayso.server.a2a", "a2a."))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "a2a", None)
    client = live.acting(agent="support")
    for _ in range(2):
        answer = refused(client.post("/a2a/support"), 501)
        assert "'a2a' extra" in answer and sys.executable not in answer
    assert "pip install" in caplog.text and "a2a-sdk" in caplog.text


def test_answers_carry_a_strict_policy_and_bad_bodies_get_one_sentence(live, dana):
    for path in ("/", "/sign-in", "/nowhere", "/api/v1/me", "/static/main.js"):
        headers = dana.get(path).headers
        assert "default-src 'none'" in headers["Content-Security-Policy"]
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert headers["Cache-Control"] == ("no-cache" if "static" in path else "no-store")
    json = {"Content-Type": "application/json"}
    for body in (b"{", b'{"prompt": NaN}', b'{"prompt": "\\ud800"}', b"[" * 5000, b"\xff"):
        assert "not JSON" in refused(dana.post(PLACES[0], content=body, headers=json), 400)
    assert "Content-Type" in refused(dana.post(PLACES[0], content=b'{"prompt": "x"}'), 415)
    assert refused(dana.post(PLACES[0], json={"promt": "x"}), 422) == "There is no key 'promt'."
    assert "hunter2" not in dana.post("/api/v1/users", json={"name": "a", "password": ["hunter2"]}).text
    refused(dana.get("/api/v1/runs/a%00b"), 400)
    assert ok(httpx.get(f"{live.url}/openapi.json", trust_env=False))["info"]["title"] == "Sayso"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('alowed_hosts = ["a"]', "Did you mean 'allowed_hosts'"),
        ('allowed_hosts = ["*"]', "whole names"),
        ('public_url = "sayso.example.com"', "https://HOST"),
        ('public_url = "https://example.com/sayso"', "no path"),
        ('webhook_url = "http://127.0.0.1/hook"', "needs both"),
        ('webhook_url = "http://127.0.0.1/hook"\nwebhook_secret = "whsec_abcde"', "must be base64"),
        ('webhook_url = "http://127.0.0.1/hook"\nwebhook_secret = { file = "x" }', "secret = "),
    ],
)
def test_a_wrong_server_table_names_the_file_and_the_key(tmp_path, line, said):
    with load(write_project(tmp_path / "shop", f"[server]\n{line}")) as project, pytest.raises(ConfigError) as error:
        create_app(project)
    assert "sayso.toml: [server]" in str(error.value)
    assert said in str(error.value)
