"""Tools with nested arguments and a numeric setting."""

from pydantic import BaseModel

from sayso import Settings, setting, tool


class Carrier(Settings):
    most_kilos: int = setting(30, label="Most kilos", show_to_model=True)
    insured_for: int | None = setting(500, label="Insured for")


class Address(BaseModel):
    street: str
    floor: int | None = None


class Parcel(BaseModel):
    kilos: float
    labels: list[str] = []


@tool(severity="destructive")
def ship(to: Address, parcels: list[Parcel], settings: Carrier, return_to: Address | None = None) -> str:
    """Send parcels to an address."""
    return "Shipped."
