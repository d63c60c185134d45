"""What a format is made of."""

from collections.abc import Callable, Sequence

from sayso.store.backends.driver import Driver, Transaction

Step = str | Callable[[Transaction], None]
"""SQL statements separated by `;`, or a function that moves data.

SQL may use the `Driver.column_types`: `{id}`, `{bytes}` and `{clustered}`. A function also runs on a new, empty store,
and has no key, because auditors open stores without one. It writes its own SQL rather than call a repository, since
repositories follow the latest format.
"""


def run(driver: Driver, tx: Transaction, steps: Sequence[Step]) -> None:
    """Runs the steps in order, inside a writing transaction."""
    for step in steps:
        if isinstance(step, str):
            for statement in step.format_map({"clustered": "", **driver.column_types}).split(";"):
                tx.execute(statement)
        else:
            step(tx)
