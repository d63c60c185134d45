"""A shop with a tool for each thing that the server has to show. Writes are noted in `done.txt`."""

import asyncio
from pathlib import Path
from typing import Literal

from pydantic import SecretStr

from sayso import Context, Result, Settings, ToolError, setting, tool


def note(line):
    with Path(__file__).with_name("done.txt").open("a", encoding="utf-8") as file:
        print(line, file=file)


class Payments(Settings):
    api_key: SecretStr = setting(SecretStr(""), label="API key", description="From the payment provider's dashboard.")
    endpoint: str = setting("https://pay.example.com", label="Endpoint")
    currency: Literal["EUR", "USD", "NOK"] = setting("EUR", label="Currency")
    notify: bool = setting(True, label="Email the customer")


class Vouchers(Settings):
    greeting: str = setting("Sorry about that", label="Greeting", description="The voucher's first line.")
    template: Path = setting(Path("voucher.html"), label="Template")


@tool(severity="read-only")
async def find_order(order: str, ctx: Context) -> Result:
    """Look up one of the customer's orders.

    Args:
        order: The order number, such as A17.
    """
    await asyncio.sleep(ctx.subject or 0)
    if order == "Z0":
        raise RuntimeError("replica db-7 is gone")
    found = {"order": order, "item": "Office chair", "cents": 18000}
    return Result(found, sources=[f"https://shop.example.com/orders/{order}"], audit={"margin": "internal-41"})


@tool(severity="read-only")
async def find_supplier(name: str, ctx: Context) -> Result:
    """Read what the company register says of a supplier."""
    await asyncio.sleep(ctx.subject or 0)
    text = f"{name} was founded in 2011 and has 42 employees. Its accounts for last year were filed five months late."
    return Result(text, sources=["https://register.example.com/companies/9921"])


@tool(severity="mutating-recoverable")
async def add_note(text: str, ctx: Context) -> Result:
    """Add a note to the customer's record."""
    await asyncio.sleep(ctx.subject or 0)
    if not text:
        raise ToolError("A note needs some text.")
    note(f"note {text}")
    return Result(f"Noted: {text}", sources=[text] if ":" in text else [])


@tool(severity="mutating-recoverable")
async def send_voucher(settings: Vouchers, ctx: Context) -> str:
    """Send the customer a voucher."""
    return f"{settings.greeting}, {ctx.user}"


@tool(severity="destructive", describe_action=lambda order, cents: f"Refund {cents / 100:.2f} on order {order}")
async def refund(
    order: str, cents: int, settings: Payments, reason: Literal["damaged", "late", "other"] = "other"
) -> str:
    """Refund all or part of an order.

    Args:
        order: The order number.
        cents: The amount, in cents.
    """
    note(f"refund {order} {cents} {reason}")
    return f"Refunded {cents / 100:.2f} {settings.currency} on order {order}."


@tool(severity="destructive", describe_action=lambda customer: f"Close the account of customer {customer}")
async def close_account(customer: int, tags: list[str] | None = None, farewell: str = "", notify: bool = True) -> str:
    """Close a customer's account for good."""
    note(f"close {customer} {tags} {farewell!r} {notify}")
    return "Closed."


@tool(severity="mutating-recoverable", timeout=0.05)
async def book_courier(order: str) -> str:
    """Book a courier to collect a return."""
    await asyncio.sleep(5)
    return "Booked."


@tool(severity="mutating-recoverable", external=True)
def print_label(order: str) -> str:
    """Have the warehouse print a return label."""
