"""`sayso worker`."""

import asyncio
import logging
import signal
from typing import Annotated

import typer

from sayso.cli.console import note, open_project
from sayso.core.threads import cut_off_writes
from sayso.project import Project
from sayso.workers.serving import CONCURRENCY, GRACE, work

app = typer.Typer()


@app.command()
def worker(
    concurrency: Annotated[int, typer.Option(min=1, help="The most runs to advance at once.")] = CONCURRENCY,
    grace: Annotated[float, typer.Option(min=0, help="Seconds that running calls get at a shutdown.")] = GRACE,
) -> None:
    """Advance queued runs until stopped. On PostgreSQL, run one or more beside the servers.

    SIGTERM or Ctrl-C lets running calls finish, and leaves their runs for another worker. A second signal stops the
    worker at once.
    """
    (handler := logging.StreamHandler()).addFilter(_is_worth_logging)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    with open_project() as project:
        asyncio.run(_work(project, concurrency, grace))


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drop the queue libraries' traceback for each failed connection. The worker logs an outage in one line."""
    kind = record.exc_info and record.exc_info[0]
    return record.name != "psycopg.pool" and not (kind and kind.__name__ == "ConnectorException")


async def _work(project: Project, concurrency: int, grace: float) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    async def until_stopped() -> None:
        async with work(project, concurrency=concurrency, grace=grace):
            note(f"Advancing the runs of {project.runtime.store.location}, {concurrency} at most at once.")
            await stop.wait()
            note(f"Stopping. Running calls have {grace:g} seconds to finish.")

    def stop_now() -> None:
        task.cancel()
        cut_off_writes()

    task = asyncio.create_task(until_stopped())
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop_now if stop.is_set() else stop.set))
    await asyncio.wait([task])
    if task.cancelled():
        raise typer.Abort
    task.result()
