"""Checking a worklog against its checkpoints, with a key that does not come from the store."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby

from sayso.core.errors import ConfigError
from sayso.core.json import loads
from sayso.core.values import moment
from sayso.store import seals
from sayso.store.driver import Sql
from sayso.store.entries import COLUMNS, Entry, digest_of, link
from sayso.store.erasure import ERASURE
from sayso.store.keys import signed_by
from sayso.store.migrations import read_meta
from sayso.store.store import Store
from sayso.store.witness import RESTORE

MOST_PROBLEMS = 100
_PAGE = 2000


@dataclass
class Report:
    """What a verification found."""

    problems: list[str] = field(default_factory=list)
    runs: int = 0
    events: int = 0
    erased_runs: int = 0
    restores: int = 0
    """How often an admin has acknowledged that the store had lost commits."""
    unsealed_events: int = 0
    checkpoints: int = 0
    sealed_at: datetime | None = None
    public_keys: list[str] = field(default_factory=list)
    """The key that was trusted, then the older ones that it vouches for."""

    @property
    def ok(self) -> bool:
        return not self.problems

    def fault(self, problem: str) -> None:
        if len(self.problems) < MOST_PROBLEMS:
            self.problems.append(problem)


class Chains:
    """Follows runs' hash chains, entry by entry, in the order of runs and numbers."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self._last: Entry | None = None
        self._emptied: set[str] = set()
        self._declared: set[str] = set()

    def follow(self, entry: Entry) -> None:
        report, place = self.report, f"Event {entry.seq} of {entry.run}"
        last = self._last if self._last and self._last.run == entry.run else None
        self._last = entry
        report.events += 1
        report.runs += last is None
        if entry.seq != (expected := last.seq + 1 if last else 1):
            report.fault(f"Event {expected} of {entry.run} is missing or out of order.")
        elif entry.hash != link(last.hash if last else b"", entry[:7], entry.digest):
            report.fault(f"{place} was changed or moved.")
        elif entry.data is None:
            self._emptied.add(entry.run)
        elif entry.digest != digest_of(entry.data):
            report.fault(f"{place} has changed content.")
        elif entry.type == "changed" and entry.details.get("what") == ERASURE:
            self._declared.update(entry.details["value"])
        elif entry.type == "changed" and entry.details.get("what") == RESTORE:
            report.restores += 1

    def finish(self) -> None:
        self.report.erased_runs = len(self._emptied)
        for run in sorted(self._emptied - self._declared):
            self.report.fault(f"Content of {run} was removed, and no erasure is on record.")


def public_key(text: str) -> str:
    """A public key as someone typed or pasted it."""
    key = text.strip().lower()
    if len(key) != 64 or key.strip("0123456789abcdef"):
        raise ConfigError("A public key is 64 hex digits, as `sayso log public-key` prints it.")
    return key


def verify(store: Store, key: str | None = None, on_entry: Callable[[Entry], None] | None = None) -> Report:
    """Checks the whole store, by its own key or a public one. `on_entry` sees each entry that was checked."""
    report, loss = Report(), store.loss()
    with store.db.snapshot() as sql:
        sealed = read_checkpoints(sql, public_key(key) if key else store.key(sql).public, report)
        chains = Chains(report)
        for run, group in groupby(_entries(sql), lambda entry: entry.run):
            heads, statuses = sealed.pop(run, {}), {}
            for entry in group:
                try:
                    chains.follow(entry)
                    if entry.seq in heads and heads[entry.seq] != entry.hash.hex():
                        report.fault(f"{run} was rewritten at or before event {entry.seq}.")
                except (TypeError, AttributeError, ValueError):
                    report.fault(f"Event {entry.seq} of {run} is damaged.")
                if entry.seq == 1:
                    statuses[""] = first = entry
                if entry.status:
                    statuses[entry.call] = entry
                if on_entry:
                    on_entry(entry)
            last_sealed = max(heads, default=0)
            if entry.seq < last_sealed:
                report.fault(f"{run} was cut off: it ends at event {entry.seq} of {last_sealed}.")
            report.unsealed_events += max(0, entry.seq - last_sealed)
            if report.ok:
                _check_index(sql, first, entry, statuses, entry.seq == last_sealed, report)
        chains.finish()
        for run in sealed:
            report.fault(f"{run} was removed.")
        if report.ok and sql.execute("SELECT count(*) FROM runs").fetchall()[0][0] != report.runs:
            report.fault("The list of runs has some whose events were removed.")
    if loss:
        report.problems.append(
            f"The store has lost commits. {loss} If that is expected, run `sayso store acknowledge`."
        )
    return report


def read_checkpoints(sql: Sql, key: str, report: Report) -> dict[str, dict[int, str]]:
    """The sealed heads of each run. It goes from the newest checkpoint back, as each vouches for the key before."""
    heads: dict[str, dict[int, str]] = defaultdict(dict)
    report.public_keys.append(key)
    store_id, later = read_meta(sql, "id"), None
    for number, body, signature in sql.execute("SELECT * FROM checkpoints ORDER BY number DESC"):
        if not signed_by(report.public_keys[-1], str(body), str(signature)):
            report.fault(f"Checkpoint {number} was changed, or is not signed with this key.")
            continue
        checkpoint = seals.parse(body)
        if (checkpoint.number, checkpoint.store) != (number, store_id):
            report.fault(f"Checkpoint {number} was moved here from another place.")
        if later and later.previous != seals.hash_of(body):
            report.fault(f"The checkpoint before number {later.number} was removed or replaced.")
        for run, (seq, head) in checkpoint.heads.items():
            if heads[run].setdefault(seq, head) != head:
                report.fault(f"{run} was rewritten and sealed again.")
        report.public_keys += [checkpoint.retired] if checkpoint.retired else []
        report.checkpoints += 1
        report.sealed_at, later = report.sealed_at or moment(checkpoint.at), checkpoint
    if later and later.number != 1:
        report.fault(f"The checkpoints before number {later.number} were removed.")
    return heads


def _entries(sql: Sql) -> Iterator[Entry]:
    query = f"SELECT {COLUMNS} FROM events WHERE (run, seq) > (?, ?) ORDER BY run, seq LIMIT {_PAGE}"
    after: tuple[object, ...] = ("", 0)
    while page := sql.execute(query, after).fetchall():
        yield from map(Entry._make, page)
        after = page[-1][:2]


def _check_index(sql: Sql, first: Entry, last: Entry, statuses: dict[str, Entry], sealed: bool, report: Report) -> None:
    """Listings come from `runs` and `calls`, so a change there could hide a run as well as one to its events."""
    run = first.run
    rows = sql.execute(
        "SELECT status, seq, head, user_id, agent, kind, sealed FROM runs WHERE id = ?", (run,)
    ).fetchall()
    start = loads(first.data or "{}")
    caller = start.get("caller", {})
    kind = "agent" if start.get("model") else "call" if caller.get("tiers") else "change"
    said = (statuses.pop("").status, last.seq, last.hash, caller.get("user"), caller.get("agent"), kind)
    known = 4 if first.data is None else len(said)
    prefix = f"call_{run[4:]}"
    calls = sql.execute("SELECT id, tool, status FROM calls WHERE id > ? AND id < ?", (prefix, prefix + "~")).fetchall()
    if not rows or rows[0][:known] != said[:known] or set(calls) != {entry[4:7] for entry in statuses.values()}:
        report.fault(f"What the listings say of {run} differs from its events.")
    elif rows[0][-1] and not sealed:
        report.fault(f"The checkpoint that sealed {run} was removed.")
