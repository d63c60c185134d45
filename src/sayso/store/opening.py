"""What happens on the first connection to a store: it is created, or brought to the latest format."""

import os
from collections.abc import Callable
from contextlib import suppress

from sayso.core.errors import ConfigError, StoreError
from sayso.store import migrations
from sayso.store.audit import checkpoints
from sayso.store.backends.driver import Driver, Transaction
from sayso.store.keys import HOW_TO_MAKE, Key
from sayso.store.repositories import counters, meta


def prepare(driver: Driver, find_key: Callable[[Transaction], Key], tx: Transaction) -> None:
    """Makes the database ready for use. Call it outside a transaction. A current store is not written to."""
    driver.begin_reading(tx)
    is_current = migrations.is_current(driver, tx)
    tx.execute("ROLLBACK")
    driver.prepare(tx)
    if is_current:
        return
    driver.begin_writing(tx)
    migrations.migrate(driver, tx)
    counters.note_time(tx)
    if meta.read(tx, "id"):
        _seal_upgraded(tx, find_key)
    else:
        _create_identity(driver, tx)
    tx.execute("COMMIT")


def _seal_upgraded(tx: Transaction, find_key: Callable[[Transaction], Key]) -> None:
    """Seals the runs that a migration left unsealed. If the key is missing, the next checkpoint covers them."""
    with suppress(StoreError, ConfigError):
        key = find_key(tx)
        while checkpoints.checkpoint(tx, key):
            pass


def _create_identity(driver: Driver, tx: Transaction) -> None:
    """Gives a new store its id and its key."""
    store_id, key = os.urandom(8).hex(), Key.from_environment()
    if key is None and not driver.embedded:
        raise ConfigError(f"A store on PostgreSQL needs SAYSO_KEY, the same in every process. {HOW_TO_MAKE}")
    if key is None:
        (key := Key()).save(store_id)
    meta.write(tx, "id", store_id)
    meta.write(tx, "key", key.fingerprint)
