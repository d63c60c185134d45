"""`sayso serve`, `sayso users` and `sayso tokens`."""

import io
import json
import socket
import sys
import threading

import httpx
import pytest

from sayso.cli import execute
from tests.cli.model_server import ModelServer, call
from tests.server.kit import PASSWORD, ask, eventually, ok, reaches, refused, sign_in, write_project
from tests.server.live import bearer
from tests.server.process import sayso, sayso_serve

CLERK = '[agents.clerk]\nmodel = "openai-chat:test"\nrole = "operator"\ntools = ["shop.*"]\n'


@pytest.fixture
def command(live, monkeypatch, capfd):
    """Runs a command in the served project, and gives its exit status, its output and its errors."""
    monkeypatch.chdir(live.project.folder)

    def run(line, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return execute(line.split()), *capfd.readouterr()

    return run


def test_removing_an_agent_on_the_command_line_cancels_what_waits(live, dana, command):
    live.project.agents.save("temp", {"role": "operator", "tools": ["shop.refund"]})
    pending = live.project.runtime.call("shop.refund", {"order": "A1", "cents": 1}, agent=live.project.agents["temp"])
    token = live.acting(agent="temp")
    assert {"name": "temp", "origin": "the store"} in json.loads(command("agents list --json")[1])
    assert command("agents remove temp")[:2] == (0, "Removed temp.\n")
    assert ok(dana.get(f"/api/v1/calls/{pending.id}"))["status"] == "cancelled"
    refused(token.get("/api/v1/runs"), 401)
    assert "no agent 'temp'" in command("agents remove temp")[2]
    assert "sayso.toml" in command("agents remove support")[2]


def test_the_command_line_changes_one_stored_rule_and_never_guesses_which(live, dana, command):
    def stored():
        return {each["id"]: each["rule"] for each in ok(dana.get("/api/v1/policy"))["rules"] if each["stored"]}

    rule = {"source": "shop", "operation": "add_note", "limits": [{"max": 2, "per": "1d"}]}
    first = ok(dana.post("/api/v1/policy/rules", json=rule))["id"]
    assert "Kept from" in command("tools set-operation shop add_note --requires-approval")[1]
    assert command("tools set-operation shop add_note --deny-when false --add")[0] == 0
    before = stored()
    for line in ("set-operation shop add_note --idempotent", "unset-operation shop add_note"):
        assert first in command(f"tools {line}")[2]
    assert stored() == before and before[first].items() >= (rule | {"requires_approval": True}).items()
    assert command(f"tools set-operation shop add_note --idempotent --id {first}")[0] == 0
    assert stored()[first]["idempotent"]
    assert command(f"tools unset-operation shop add_note --id {first}")[0] == 0
    assert [each["deny_when"] for each in stored().values()] == ["false"]


def test_users_made_on_the_command_line_sign_in(live, command):
    assert command("users add Ada --tier Editor --agents support,analyst", f"{PASSWORD}\r\n")[:2] == (0, "Added ada.\n")
    ada = sign_in(live.client(), "ada")
    assert command("users set ada --admin --agents support")[0] == 0
    user = {"name": "ada", "tier": "editor", "admin": True, "agents": ["support"]}
    assert ok(ada.get("/api/v1/me"))["user"] == json.loads(command("users list --json")[1])[0] == user
    assert "omar" in command("users list")[1]
    assert command("users password ada", "a different one")[0] == 0
    refused(ada.get("/api/v1/me"), 401)
    assert command("users remove ada")[0] == 0
    for line, status, said in (
        ("users add bo", 2, "at least 10"),
        ("users add bo --agents suport", 2, "Did you mean 'support'"),
        ("users set rita --tier boss", 2, "reader, editor, operator"),
        ("users set rita", 2, "Say what to change"),
        ("users remove rit", 2, "Did you mean 'rita'"),
        ("users remove dana", 1, "only admin"),
    ):
        found, _, errors = command(line)
        assert (found, said in errors) == (status, True), errors


def test_tokens_made_on_the_command_line_work_until_revoked(live, command):
    client = live.client(json.loads(command("tokens create shop --agent support --user u1 --json")[1])["token"])
    assert ok(client.get("/api/v1/me"))["token"].items() >= {"agent": "support", "user": "u1"}.items()
    printed = command("tokens create scraper --metrics --expires-in 90d")[1]
    assert live.client(printed.strip()).get("/metrics").status_code == 200
    assert "scraper" in command("tokens list")[1]
    assert command("tokens reset shop")[0] == command("tokens revoke shop")[0] == 0
    refused(client.get("/api/v1/me"), 401)
    assert [each["name"] for each in json.loads(command("tokens list --json")[1])] == ["scraper"]
    assert command("tokens create x")[0] == command("tokens create x --agent nobody")[0] == 2


def test_a_port_that_is_taken_is_one_line(capfd):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert execute(["serve", "--port", str(taken.getsockname()[1])]) == 2
    assert "Choose another --host or --port" in capfd.readouterr().err


@pytest.mark.slow
def test_runs_survive_a_kill_and_a_stop_does_not_wait_for_streams(tmp_path):
    folder, killed = write_project(tmp_path / "shop", CLERK), threading.Event()
    headers = bearer(sayso(folder, "tokens", "create", "shop", "--agent", "clerk").stdout.strip())
    with ModelServer(call("refund", order="A1", cents=1), call("add_note", text="once"), otherwise="Done.") as model:
        model.say(lambda _: killed.wait(60) and 500)
        with sayso_serve(folder, env=model.env) as server, httpx.Client(base_url=server.url, headers=headers) as client:
            assert f"{server.url}/setup?code=" in server.said()
            paused = ask(client, "paused", agent="clerk")
            busy = ask(client, "running", agent="clerk")
            eventually(lambda: len(model.requests) == 3)
            server.process.kill()
            server.process.wait()
        killed.set()
        assert sayso(folder, "calls", "approve", paused["pending"][0]["id"]).returncode == 0
        with sayso_serve(folder, env=model.env) as server, httpx.Client(base_url=server.url, headers=headers) as client:
            assert [reaches(client, run["id"], "completed")["output"] for run in (paused, busy)] == ["Done."] * 2
            model.say(call("refund", order="B2", cents=1))
            with client.stream("GET", f"/api/v1/runs/{ask(client, 'paused', agent='clerk')['id']}/events") as stream:
                server.process.terminate()
                assert b"event: asked" in stream.read()
            assert server.process.wait(40) == 0
            assert "Traceback" not in server.said()
    assert sorted((folder / "done.txt").read_text().splitlines()) == ["note once", "refund A1 1 other"]
    report = json.loads(sayso(folder, "log", "verify", "--json").stdout)
    assert (report["problems"], report["unsealed_events"]) == ([], 0)


@pytest.mark.slow
def test_reloading_outlasts_a_broken_file(tmp_path):
    folder = write_project(tmp_path / "shop")
    file = folder / "sayso.toml"
    with sayso_serve(folder, "--reload") as server, httpx.Client(base_url=server.url, timeout=60) as client:
        good = file.read_text()
        file.write_text(f"{good}\n[agents")
        eventually(lambda: "not valid TOML" in server.said(), 60)
        assert client.get("/healthz").status_code == 503
        file.write_text(good)
        eventually(lambda: server.said().count("is serving") == 2, 60)
        ok(client.get("/healthz"))
    with pytest.raises(httpx.ConnectError):
        httpx.get(server.url)
