"""A shop's tools. Their data is in a SQLite file beside this module, which is created and filled on first use."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import Field

from sayso import Context, Result, Settings, Tool, ToolError, setting, tool

DATABASE = Path(__file__).with_name("shop.db")
TABLES = """
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, customer TEXT NOT NULL, item TEXT, cents INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id TEXT NOT NULL, cents INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, customer TEXT NOT NULL, text TEXT NOT NULL);
INSERT OR IGNORE INTO orders VALUES
    ('A17', 'u1', 'Desk lamp', 4000), ('A18', 'u1', 'Office chair', 18000), ('A19', 'u1', 'Monitor arm', 9000),
    ('B2', 'u2', 'Keyboard', 7500);
"""
ORDERS = """
SELECT id AS "order", item, cents, (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = id) AS refunded_cents
FROM orders WHERE customer = ?
"""

Cents = Annotated[int, Field(gt=0, description="The amount, in cents.")]


class Payments(Settings):
    currency: str = setting("EUR", description="What the shop's amounts are in.", show_to_model=True)


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(DATABASE)) as shop, shop:
        shop.row_factory = sqlite3.Row
        shop.executescript(f"BEGIN IMMEDIATE; {TABLES}")
        yield shop


def customer(ctx: Context) -> str:
    """Returns the run's user. The customer never comes from an argument, so a model cannot name another."""
    if not ctx.user:
        raise ToolError("Nobody is signed in. On the command line, add --user u1.")
    return ctx.user


def own_order(shop: sqlite3.Connection, order: str, ctx: Context) -> sqlite3.Row:
    if row := shop.execute(f"{ORDERS} AND id = ?", (customer(ctx), order)).fetchone():
        return row
    raise ToolError(f"This customer has no order {order}.")


@tool(severity="read-only")
def find_order(order: str, ctx: Context) -> Result:
    """Look up one of the customer's orders.

    Args:
        order: The order number, such as A17.
    """
    with transaction() as shop:
        return Result(dict(own_order(shop, order, ctx)), sources=[f"shop://orders/{order}"])


@tool(severity="read-only")
def list_orders(ctx: Context) -> list[dict]:
    """List the customer's orders."""
    with transaction() as shop:
        return [dict(row) for row in shop.execute(ORDERS, (customer(ctx),))]


@tool(severity="mutating-recoverable", idempotent=True)
def add_note(text: str, ctx: Context) -> str:
    """Add a note to the customer's record in the CRM.

    Args:
        text: What the next colleague should know.
    """
    with transaction() as shop:
        shop.execute("INSERT OR IGNORE INTO notes VALUES (?, ?, ?)", (ctx.idempotency_key, customer(ctx), text))
    return "Noted."


class Refund(Tool, severity="destructive"):
    """Refund all or part of an order. Look the order up with find_order first."""

    def describe_action(self, order: str, cents: int, settings: Payments) -> str:
        return f"Refund {cents / 100:.2f} {settings.currency} on order {order}"

    def run(self, order: str, cents: Cents, ctx: Context, settings: Payments) -> str:
        with transaction() as shop:
            found = own_order(shop, order, ctx)
            if cents > (left := found["cents"] - found["refunded_cents"]):
                raise ToolError(f"Only {left} cents of order {order} are left to refund.")
            shop.execute("INSERT INTO refunds VALUES (?, ?, ?)", (ctx.idempotency_key, order, cents))
        return f"Refunded {cents / 100:.2f} {settings.currency} on order {order}."

    def reconcile(self, ctx: Context) -> bool:
        """Tells Sayso, after a crash, whether the refund was paid."""
        with transaction() as shop:
            return bool(shop.execute("SELECT 1 FROM refunds WHERE key = ?", (ctx.idempotency_key,)).fetchone())
