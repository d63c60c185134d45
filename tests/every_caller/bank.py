"""A project's tools. Each leaves a line in `ledger.txt`, and then goes wrong in the way that the file `fault` names.

The fault is no argument, so that equal calls can end differently.
"""

import asyncio
from decimal import Decimal
from pathlib import Path

from sayso import Context, OutcomeUnknown, ToolError, tool

HERE = Path(__file__).parent


async def act(order, ctx):
    fault = (HERE / "fault").read_text()
    if fault == "ToolError":
        raise ToolError("The card was declined.")
    if fault == "raises before acting":
        raise ConnectionError
    with (HERE / "ledger.txt").open("a") as ledger:
        ledger.write(f"{order} {ctx.idempotency_key}\n")
    if fault == "raises":
        raise ConnectionError
    if fault == "cut off":
        raise OutcomeUnknown("The line went dead.")
    if fault == "hangs":
        await asyncio.Future()
    return f"Receipt for {order}"


def in_ledger(ctx):
    return ctx.idempotency_key in (HERE / "ledger.txt").read_text()


def payment(name, severity="mutating-recoverable", **options):
    async def pay(order: str, cents: int, ctx: Context, currency: str = "EUR", fee: Decimal = Decimal("0.5")) -> str:
        """Pay for an order."""
        return await act(order, ctx)

    pay.__name__ = pay.__qualname__ = name
    return tool(severity=severity, **options)(pay)


pay = payment("pay")
pay_in_haste = payment("pay_in_haste")
pay_again = payment("pay_again")
pay_or_nothing = payment("pay_or_nothing")
pay_by_key = payment("pay_by_key", idempotent=True)
pay_and_check = payment("pay_and_check", reconcile=in_ledger)
pay_and_shrug = payment("pay_and_shrug", reconcile=lambda ctx: None)
wire = payment("wire", "destructive")
wire_again = payment("wire_again", "destructive")


@tool(severity="read-only")
def balance() -> int:
    """Say what is left."""
    return 7
