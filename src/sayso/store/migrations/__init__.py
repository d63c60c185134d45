"""The store's tables. Each format is a module whose `STEPS` lead to it from the format before.

A new store goes through every format too. A format that was released is never edited: add another.
"""

import re
from collections.abc import Sequence

from sayso.core.errors import StoreError
from sayso.store.backends.driver import Driver, Transaction
from sayso.store.migrations import format_1, format_2, steps
from sayso.store.repositories import meta

FORMATS: list[Sequence[steps.Step]] = [format_1.STEPS, format_2.STEPS]


def format_of(driver: Driver, tx: Transaction) -> int:
    """Returns the store's format, or 0 for an empty database.

    Raises StoreError for a store from a newer Sayso, and for a database that another program uses.
    """
    version = int(meta.read(tx, "format") or 0) if driver.has_table(tx, "meta") else 0
    if version == 0 and any(driver.has_table(tx, name) for name in re.findall(r"TABLE (\w+)", format_1.TABLES)):
        raise StoreError(f"The database {driver.location} holds another program's tables. Give Sayso one of its own.")
    if version > len(FORMATS):
        raise StoreError(
            f"The store {driver.location} has format {version}, and this Sayso knows formats up to {len(FORMATS)}. "
            "Upgrade Sayso."
        )
    return version


def is_current(driver: Driver, tx: Transaction) -> bool:
    """True if the store has the latest format."""
    return format_of(driver, tx) == len(FORMATS)


def migrate(driver: Driver, tx: Transaction) -> None:
    """Brings the store to the latest format, inside a writing transaction."""
    for missing in FORMATS[format_of(driver, tx) :]:
        steps.run(driver, tx, missing)
    meta.write(tx, "format", str(len(FORMATS)))
