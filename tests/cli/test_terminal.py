"""A person at a real terminal."""

import threading

import pytest

from tests.cli.model_server import call
from tests.cli.terminal import Terminal, sayso

pytestmark = pytest.mark.slow
MENU = "[l]eave it for later? "


def test_approve_edit_reject_and_leave(model, ledger):
    model.say([call("refund", order=order, cents=900) for order in ("A1", "B2", "C3", "D4")])
    with Terminal("run", "clerk", "Refund") as terminal:
        terminal.expect("shop.refund needs approval: Refund 900 on A1")
        terminal.expect('order = "A1"')
        terminal.expect("is destructive, and each call needs approval")
        terminal.expect(MENU, "\n")
        terminal.expect(MENU, "a\n")
        for cents in ("lots", "400"):
            terminal.expect(MENU, "e\n")
            terminal.expect('order ["B2"]: ', "\n")
            terminal.expect("cents [900]: ", f"{cents}\n")
        terminal.expect(MENU, "r\n")
        terminal.expect("Reason", "Too old\n")
        terminal.expect(MENU, "l\n")
        terminal.expect("sayso resume run_")
        assert terminal.status() == 3
    assert terminal.screen.count("needs approval: ") == 4 and "must be an integer" in terminal.screen
    assert ledger() == ["A1 900", "B2 400"]
    assert [each["status"] for each in sayso("calls", "list", "--json").json] == ["pending", "rejected", "ok", "ok"]


def test_a_question_an_external_call_and_an_unknown_outcome(model, ledger):
    model.say(call("choose"), call("locate"), call("send"), "All done.")
    with Terminal("run", "clerk", "Go") as terminal:
        terminal.expect("Which size?")
        terminal.expect(MENU, "a\n")
        terminal.expect("size (integer): ", "42\n")
        terminal.expect("gift (boolean): ", "yes\n")
        terminal.expect("code: ", "123\n")
        terminal.expect(MENU, "s\n")
        terminal.expect("Answer", "Oslo\n")
        terminal.expect("unknown outcome")
        terminal.expect(MENU, "d\n")
        assert terminal.status() == 0
    assert terminal.screen.count("All done.") == 1 and terminal.screen.count("-> ok") == 3
    assert model.results == ['{"size":42,"gift":true,"code":"123"}', "Oslo", "Sent"]
    assert ledger() == ["sent", "sent"]


def test_arguments_cannot_redraw_the_prompt_and_ctrl_c_leaves_the_call_pending(model, ledger):
    model.say(call("refund", order="A1\x1b[2K\r\u202e\n  cents = 1" + "x" * 3000 + "END", cents=900))
    with Terminal("run", "clerk", "Refund") as terminal:
        terminal.expect(MENU, "\x03")
        terminal.expect("sayso calls approve")
        assert terminal.status() == 130
    assert '"A1\\u001b[2K\\r\\u202e\\n  cents = 1' + "x" * 3000 + 'END"' in terminal.screen
    assert b"\x1b[2K" not in terminal.raw and "\u202e" not in terminal.screen
    assert (sayso("calls", "list", "--json").json[0]["status"], ledger()) == ("pending", [])


def test_a_decision_made_elsewhere_stands(model, ledger):
    model.say(call("refund", order="A1", cents=900), "Not refunded.")
    with Terminal("run", "clerk", "Refund") as terminal:
        terminal.expect(MENU)
        sayso("calls", "reject", sayso("calls", "list", "--json").json[0]["id"]).ok()
        terminal.type("a\n")
        terminal.expect("already rejected")
        assert (terminal.status(), ledger()) == (0, [])


def test_chat_survives_ctrl_c_and_drops_what_was_typed_ahead(model, ledger):
    asked, typed = threading.Semaphore(0), threading.Event()

    def slowly(turn):
        return lambda _: (asked.release(), typed.wait(30), turn)[-1]

    model.say(slowly("Too late."), slowly(call("refund", order="A1", cents=1)), "Left alone.")
    with Terminal("chat", "clerk") as terminal:
        terminal.expect("\n> ", "Think\n")
        assert asked.acquire(timeout=30)
        terminal.type("\x03")
        terminal.expect("\n> ", "Refund\n")
        assert asked.acquire(timeout=30)
        terminal.type("yes\n")
        terminal.expect("yes")
        typed.set()
        terminal.expect(MENU, "r\n\n")
        terminal.expect("Left alone.")
        terminal.expect("\n> ", "\x04")
        assert (terminal.status(), ledger()) == (0, [])


def test_a_secret_is_not_echoed(project):
    with Terminal("secrets", "set", "token") as terminal:
        terminal.expect("Value of token: ", "hunter2-hunter2\n")
        assert terminal.status() == 0
    assert "hunter2" not in terminal.screen and sayso("secrets", "list").out == "token\n"


def test_erasing_asks_first_and_replay_draws_a_bar(project):
    sayso("call", "shop.hello", "--args", '{"name": "Ada"}', "--user", "u1").ok()
    with Terminal("log", "erase", "--user", "u1") as terminal:
        terminal.expect("[y/N] ", "\n")
        assert terminal.status() == 1
    with Terminal("policy", "replay", "sayso.toml") as terminal:
        terminal.expect("100%")
        terminal.expect("Of 1 call, none would change.")
