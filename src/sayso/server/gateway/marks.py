"""What the gateway remembers about a token. MCP has no sessions, so this stands in for a conversation."""

from dataclasses import asdict, dataclass, replace
from functools import partial

from sayso.core.events import Changed
from sayso.core.values import now
from sayso.store import Store
from sayso.store.driver import Sql

KIND = "mark"
IDLE_MS = 3_600_000
RENEW_MS = 60_000
"""Activity is noted only this often, and the lapse is put off by as much, so that it never comes early."""


@dataclass(frozen=True)
class Marks:
    """One record for each token, so that a call needs one read."""

    untrusted: str | None = None
    """The untrusted content that the token's client has read."""
    paged: bool = False
    """It has had a preview, so it is offered the tool that reads on."""
    pausing: tuple[str, ...] = ()
    """Read-only tools that have left it waiting, as by a question. Only their calls are matched."""
    active_at: int = 0

    @property
    def stale(self) -> bool:
        """Whether a call should put off the lapse."""
        return bool(self.untrusted or self.paged) and now() - self.active_at > RENEW_MS


def read_marks(sql: Sql, store: Store, token_id: str) -> Marks:
    """The token's marks, without those that have lapsed."""
    if not (values := store.read_records(sql, KIND, token_id).get(token_id)):
        return Marks()
    marks = Marks(**values | {"pausing": tuple(values["pausing"])})
    return Marks(pausing=marks.pausing) if now() - marks.active_at > IDLE_MS + RENEW_MS else marks


async def add_marks(
    store: Store, token_id: str, *, untrusted: str | None = None, paged: bool = False, pausing: str | None = None
) -> None:
    """Adds to the token's marks and notes that it is active. Returns once that is on disk."""

    def changed(sql: Sql) -> Marks | None:
        old = read_marks(sql, store, token_id)
        tools = tuple(dict.fromkeys(filter(None, (*old.pausing, pausing))))
        new = Marks(old.untrusted or untrusted, old.paged or paged, tools, old.active_at)
        return replace(new, active_at=now()) if new != old or old.stale else None

    def add(sql: Sql) -> None:
        if marks := changed(sql):
            _write(sql, store, token_id, marks)

    if await store.db.aread(changed):  # mostly it has them all, and a commit is spared
        await store.db.awrite(add)


def untrusted_mark(store: Store, token_id: str) -> str | None:
    """What made the token untrusted, if anything did and the mark has not lapsed."""
    return store.db.read(partial(read_marks, store=store, token_id=token_id)).untrusted


def reset_mark(store: Store, token_id: str, by: str) -> None:
    """Takes the untrusted mark off a token, and logs who did."""

    def reset(sql: Sql) -> None:
        marks = read_marks(sql, store, token_id)
        _write(sql, store, token_id, replace(marks, untrusted=None))
        store.log(sql, [Changed(what=KIND, name=token_id, by=by, value=marks.untrusted, removed=True)])

    store.db.write(reset)


def _write(sql: Sql, store: Store, token_id: str, marks: Marks) -> None:
    store.write_record(sql, KIND, token_id, asdict(marks), None if marks.pausing else (IDLE_MS + RENEW_MS) / 1000)
