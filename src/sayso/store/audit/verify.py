"""Checking a worklog against its checkpoints, with a key that does not come from the store."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby

from sayso.core.errors import ConfigError
from sayso.core.values import moment
from sayso.store.audit import checkpoints, signed_columns
from sayso.store.audit.entries import COLUMNS, Entry, digest_of, link
from sayso.store.audit.erasure import ERASURE
from sayso.store.audit.witness import RESTORE
from sayso.store.backends.driver import Transaction
from sayso.store.base import BaseStore
from sayso.store.keys import signed_by
from sayso.store.repositories import meta

MAX_PROBLEMS = 100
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

    def add_problem(self, problem: str) -> None:
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(problem)


@dataclass(slots=True)
class SignedRun:
    """What all checkpoints together say of one run."""

    heads: dict[int, str] = field(default_factory=dict)
    """The hashes of the run's events that were signed, by event number."""
    columns: set[tuple[str, ...]] = field(default_factory=set)
    """The flags and digests of the run's row that were signed. See `signed_columns`."""


class ChainChecker:
    """Checks runs' hash chains. Give it each entry, ordered by run and number, and then call `finish`."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self._last: Entry | None = None
        self._emptied: set[str] = set()
        self._erased: set[str] = set()
        self.removals: set[tuple[str, str]] = set()
        """What the worklog says was removed: users, agents and so on."""

    def check(self, entry: Entry) -> None:
        report, place = self.report, f"Event {entry.seq} of {entry.run}"
        if type(entry.seq) is not int:
            raise TypeError("An event's number is a whole number.")
        last = self._last if self._last and self._last.run == entry.run else None
        self._last = entry
        report.events += 1
        report.runs += last is None
        if entry.seq != (expected := last.seq + 1 if last else 1):
            report.add_problem(f"Event {expected} of {entry.run} is missing or out of order.")
        elif entry.hash != link(last.hash if last else b"", entry[:7], entry.digest):
            report.add_problem(f"{place} was changed or moved.")
        elif entry.data is None:
            self._emptied.add(entry.run)
        elif entry.digest != digest_of(entry.data):
            report.add_problem(f"{place} has changed content.")
        elif entry.type == "changed" and entry.details.get("what") == ERASURE:
            self._erased.update(entry.details["value"])
        elif entry.type == "changed" and entry.details.get("what") == RESTORE:
            report.restores += 1
        elif entry.type == "changed" and (change := entry.details).get("removed"):
            self.removals.add(signed_columns.removal(change.get("what", ""), change.get("name", "")))

    def finish(self) -> None:
        self.report.erased_runs = len(self._emptied)
        for run in sorted(self._emptied - self._erased):
            self.report.add_problem(f"Content of {run} was removed, and no erasure is on record.")


def public_key(text: str) -> str:
    """Normalizes a public key that someone typed or pasted. Raises ConfigError."""
    key = text.strip().lower()
    if len(key) != 64 or key.strip("0123456789abcdef"):
        raise ConfigError("A public key is 64 hex digits, as `sayso log public-key` prints it.")
    return key


def verify(store: BaseStore, key: str | None = None, on_entry: Callable[[Entry], None] | None = None) -> Report:
    """Checks the whole store, by its own key or a public one. `on_entry` sees each entry that was checked."""
    report, loss = Report(), store.loss()
    with store.db.snapshot() as tx:
        sealed = read_checkpoints(tx, public_key(key) if key else store.key(tx).public, report)
        chains, removals = ChainChecker(report), set[tuple[str, str]]()
        for run, group in groupby(_entries(tx), lambda entry: entry.run):
            signed, statuses = sealed.pop(run, SignedRun()), {}
            heads = signed.heads
            for entry in group:
                try:
                    chains.check(entry)
                    if entry.seq in heads and heads[entry.seq] != entry.hash.hex():
                        report.add_problem(f"{run} was rewritten at or before event {entry.seq}.")
                except (TypeError, AttributeError, ValueError):
                    report.add_problem(f"Event {entry.seq} of {run} is damaged.")
                if entry.seq == 1:
                    statuses[""] = first = entry
                if entry.status:
                    statuses[entry.call] = entry
                if on_entry:
                    on_entry(entry)
            last_sealed = max(heads, default=0)
            if type(entry.seq) is not int:  # which was reported above
                continue
            if entry.seq < last_sealed:
                report.add_problem(f"{run} was cut off: it ends at event {entry.seq} of {last_sealed}.")
            report.unsealed_events += max(0, entry.seq - last_sealed)
            if report.ok:
                logged = signed_columns.LoggedRun(
                    first, entry, statuses.pop("").status, statuses.values(), first.details
                )
                removals |= _check_listings(tx, logged, signed, report)
        chains.finish()
        for what, name in sorted(removals - chains.removals) if report.ok else ():
            report.add_problem(f"The listings say that the {what} {name!r} was removed, and no removal is on record.")
        for run in sealed:
            report.add_problem(f"{run} was removed.")
        if report.ok and tx.execute("SELECT count(*) FROM runs").fetchall()[0][0] != report.runs:
            report.add_problem("The list of runs has some whose events were removed.")
    if loss:
        report.problems.append(
            f"The store has lost commits. {loss} If that is expected, run `sayso store acknowledge`."
        )
    return report


def read_checkpoints(tx: Transaction, key: str, report: Report) -> dict[str, SignedRun]:
    """Returns what was signed of each run. It goes newest first, since each key vouches for the key before it."""
    sealed: dict[str, SignedRun] = defaultdict(SignedRun)
    report.public_keys.append(key)
    store_id, later = meta.read(tx, "id"), None
    for number, body, signature in tx.execute("SELECT * FROM checkpoints ORDER BY number DESC"):
        if not signed_by(report.public_keys[-1], str(body), str(signature)):
            report.add_problem(f"Checkpoint {number} was changed, or is not signed with this key.")
            continue
        checkpoint = checkpoints.parse(body)
        if (checkpoint.number, checkpoint.store) != (number, store_id):
            report.add_problem(f"Checkpoint {number} was moved here from another place.")
        if later and later.previous != checkpoints.hash_of(body):
            report.add_problem(f"The checkpoint before number {later.number} was removed or replaced.")
        for run, (seq, head, *columns) in checkpoint.heads.items():
            if sealed[run].heads.setdefault(seq, head) != head:
                report.add_problem(f"{run} was rewritten and sealed again.")
            if columns:
                sealed[run].columns.add(tuple(columns))
        report.public_keys += [checkpoint.retired] if checkpoint.retired else []
        report.checkpoints += 1
        report.sealed_at, later = report.sealed_at or moment(checkpoint.at), checkpoint
    if later and later.number != 1:
        report.add_problem(f"The checkpoints before number {later.number} were removed.")
    return sealed


def _entries(tx: Transaction) -> Iterator[Entry]:
    query = f"SELECT {COLUMNS} FROM events WHERE (run, seq) > (?, ?) ORDER BY run, seq LIMIT {_PAGE}"
    after: tuple[object, ...] = ("", 0)
    while page := tx.execute(query, after).fetchall():
        yield from map(Entry._make, page)
        after = page[-1][:2]


def _check_listings(
    tx: Transaction, run: signed_columns.LoggedRun, sealed: SignedRun, report: Report
) -> set[tuple[str, str]]:
    """Compares a run's rows with its events. Returns the removals of users and agents that its row claims."""
    run_id = run.first.run
    if (row := signed_columns.read(tx, run_id)) is None:
        report.add_problem(f"The listings lack {run_id}.")
        return set()
    if columns := signed_columns.differences(tx, row, run, sealed.columns):
        report.add_problem(
            f"What the listings say of {run_id} differs from its events or checkpoints: {', '.join(columns)}."
        )
        return set()
    if row["sealed"] and run.last.seq not in sealed.heads:
        report.add_problem(f"The checkpoint that sealed {run_id} was removed.")
    return signed_columns.removed_names(row)
