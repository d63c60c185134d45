"""What the person at the terminal is shown of a waiting call, and what their answer applies to."""

import io

from sayso import load
from sayso.cli import prompts
from sayso.cli.console import principal_for
from tests.cli.terminal import sayso

REFUND = {"order": "A1", "cents": 900}


def test_an_approval_does_not_cover_an_edit_made_after_the_call_was_shown(project, monkeypatch, capsys):
    sayso("tools", "set-operation", "shop", "refund", "--separate-approver").ok()
    with load() as loaded:
        runtime = loaded.runtime
        shown = runtime.call("shop.refund", REFUND, role="operator", by="the application")
        runtime.approve(shown.id, by="dana", arguments=REFUND | {"cents": 90_000})
        monkeypatch.setattr("sys.stdin", io.StringIO("approve\n"))
        assert prompts.decide(loaded, principal_for(runtime), shown)
        assert "cents = 900\n" in capsys.readouterr().err
        assert runtime.get_call(shown.id).status == "pending"


def test_a_waiting_call_and_its_run_name_their_owner(project):
    with (project / "sayso.toml").open("a") as file:
        file.write('owner = "acme"\n')
    ran = sayso("call", "shop.refund", "--args", '{"order": "A1", "cents": 9}', "--agent", "clerk", "--user", "ann")
    assert (ran.status, "Owner:     acme" in ran.err) == (3, True)
    run_id = sayso("log", "list", "--json").ok().json[0]["id"]
    assert ["Owner:", "acme"] in [each.split() for each in sayso("log", "show", run_id).ok().out.splitlines()[:6]]
