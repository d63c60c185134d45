"""The worklog as a whole: its record of changes, exports, erasure and restores.

These functions need only the store, so they work while the project's code does not load.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from sayso.core.events import Changed
from sayso.core.json import Json
from sayso.core.values import moment
from sayso.runtime import Runtime
from sayso.runtime.restores import Acknowledgement
from sayso.services.paging import Filter, Page, read_page
from sayso.services.principal import Principal
from sayso.store import Store
from sayso.store.audit import erasure
from sayso.store.audit import export as exports
from sayso.store.audit.verify import Report
from sayso.store.repositories import listings, worklog


@dataclass(frozen=True, kw_only=True)
class ChangeView:
    """Something that was changed, and by whom. The values of settings and secrets are not recorded."""

    run_id: str
    at: datetime
    what: str = ""
    name: str = ""
    by: str = ""
    value: Json = None
    removed: bool = False
    damaged: bool = False
    """True if the change's events cannot be read. Only its run and its time are then known."""

    @classmethod
    def of(cls, run_id: str, event: Changed) -> "ChangeView":
        return cls(
            run_id=run_id,
            at=moment(event.at),
            what=event.what,
            name=event.name,
            by=event.by,
            value=event.value,
            removed=event.removed,
        )


def list_changes(
    runtime: Runtime,
    principal: Principal,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    before: str | None = None,
    limit: int = 50,
) -> Page[ChangeView]:
    """List changes to rules, settings, secrets, agents, users and tokens. Changes made together count as one."""
    principal.require_admin()
    wanted = Filter(changes=True, since=since, until=until, before=before or None, limit=limit)
    page = read_page(runtime.store, listings.runs, wanted, partial(_changes_in, runtime.store))
    return Page([change for together in page.items for change in together], page.next)


def _changes_in(store: Store, run_id: str) -> list[ChangeView]:
    if (state := store.state(run_id)).damaged:
        return [ChangeView(run_id=run_id, at=moment(state.start.at), damaged=True)]
    events = (entry.event for entry in store.events(run_id))
    return [ChangeView.of(run_id, event) for event in events if isinstance(event, Changed)]


def export(runtime: Runtime, principal: Principal, write: Callable[[str], object]) -> Report:
    """Pass each line of a signed export to `write`. Raises StoreError if the worklog does not verify."""
    principal.require_admin()
    return exports.export(runtime.store, write)


def public_keys(runtime: Runtime, principal: Principal) -> list[str]:
    """Return the keys that the worklog and its exports verify with, the present key first."""
    principal.require_admin()
    return exports.public_keys(runtime.store)


def erase_user(runtime: Runtime, principal: Principal, user: str, owner: str | None = None) -> int:
    """Erase the content of a user's runs, and return how many there were. An `owner` of "" means no owner."""
    principal.require_admin()
    return runtime.erase(user, owner=owner, by=principal.name)


def erase_older(runtime: Runtime, principal: Principal, seconds: float) -> int:
    """Erase the content of the runs that ended more than `seconds` ago, and return how many there were."""
    principal.require_admin()
    return erasure.erase_older(runtime.store, seconds, principal.name)


def loss(runtime: Runtime, principal: Principal) -> str | None:
    """Return what the store has lost, as by a restore, unless that is acknowledged.

    Every user is told, because it is why their runs and calls do not start.
    """
    principal.require_user()
    return runtime.store.loss()


def runs_cut_off_by_loss(runtime: Runtime, principal: Principal) -> list[str]:
    """Return the ids of the open runs that acknowledging a loss would cancel."""
    principal.require_admin()
    return runtime.store.read(worklog.open_runs) if runtime.store.loss() else []


async def acknowledge_restore(runtime: Runtime, principal: Principal, *, keep_open_runs: bool) -> Acknowledgement:
    """Accept the store's loss, on record, so that runs and calls can start again."""
    principal.require_admin()
    return await runtime.admin.aacknowledge_restore(keep_open_runs=keep_open_runs, by=principal.name)
