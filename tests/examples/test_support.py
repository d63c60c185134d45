"""examples/support, with a scripted model."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.cli.model_server import ModelServer, call
from tests.cli.terminal import sayso, spawn

EXAMPLE = Path(__file__).parents[2] / "examples" / "support"


@pytest.fixture
def model(monkeypatch):
    shutil.copy(EXAMPLE / "shop.py", ".")
    Path("sayso.toml").write_text(
        (EXAMPLE / "sayso.toml").read_text().replace("local:granite-350m", "openai-chat:test")
    )
    with ModelServer(otherwise="Done.") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def rows(query="SELECT order_id, cents FROM refunds"):
    with closing(sqlite3.connect("shop.db")) as shop:
        return shop.execute(query).fetchall()


def refund(model, order, cents, *, looked_up=None, user="u1"):
    """The refund's call, after any approval that it asked for."""
    model.say(call("find_order", order=looked_up or order), call("refund", order=order, cents=cents))
    run = sayso("run", "support", "Refund", "--user", user, "--json").json
    for waiting in run["pending"]:
        sayso("calls", "approve", waiting["id"]).ok()
        run = sayso("resume", run["id"], "--json").ok().json
    return run["calls"][-1]


def test_small_refunds_pass_and_large_ones_ask(model):
    assert sayso("check", "--json").ok().json == []
    small, large = refund(model, "A18", 5000), refund(model, "A18", 5001)
    assert (small["decided_by"], large["summary"]) == (None, "Refund 50.01 EUR on order A18")
    assert large["decided_by"] and rows() == [("A18", 5000), ("A18", 5001)]


def test_no_more_than_the_customers_own_order_that_was_looked_up(model):
    assert refund(model, "A17", 4001)["status"] == "denied"
    assert refund(model, "A17", 100, looked_up="A18")["status"] == "denied"
    assert refund(model, "B2", 100)["status"] == "denied"
    assert [refund(model, "A17", cents)["status"] for cents in (-1, 3000, 3000)] == ["invalid", "ok", "failed"]
    assert rows() == [("A17", 3000)]


def test_the_daily_cap_is_each_customers_own(model):
    tries = [("A18", 18000), ("A17", 2001), ("A17", 2000)]
    assert [refund(model, *each)["status"] for each in tries] == ["ok", "limited", "ok"]
    assert refund(model, "B2", 100, user="u2")["status"] == "ok"


def test_look_ups_and_notes_are_the_customers(model):
    assert [
        order["order"] for order in sayso("call", "shop.list_orders", "--user", "u2", "--json").json["content"]
    ] == ["B2"]
    sayso("call", "shop.list_orders").refused(1, "--user")
    sayso("call", "shop.add_note", "--args", '{"text": "Called."}', "--user", "u2", "--role", "editor").ok()
    assert rows("SELECT customer, text FROM notes") == [("u2", "Called.")]


@pytest.mark.parametrize("before", ['        return f"Refunded', '            shop.execute("INSERT INTO refunds'])
def test_a_crash_on_either_side_of_the_payment_pays_once(model, before):
    sound = Path("shop.py").read_text()
    indent = before.removesuffix(before.lstrip())
    Path("shop.py").write_text(sound.replace(before, f"{indent}__import__('os')._exit(9)\n{before}"))
    model.say(call("find_order", order="A17"), call("refund", order="A17", cents=1000))
    assert spawn("run", "support", "Refund", "--user", "u1").status == 9
    Path("shop.py").write_text(sound)
    sayso("resume", sayso("log", "list", "--json").json[0]["id"]).ok()
    assert rows() == [("A17", 1000)]
