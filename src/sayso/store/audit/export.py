"""The worklog as JSON Lines that end in a signed seal, and checking such a file without the store."""

from collections.abc import Callable, Iterable
from datetime import datetime
from hashlib import sha256

from sayso.core.errors import StoreError
from sayso.core.json import dumps, loads
from sayso.core.values import moment, now
from sayso.store.audit.entries import Entry
from sayso.store.audit.verify import ChainChecker, Report, read_checkpoints, verify
from sayso.store.base import BaseStore
from sayso.store.keys import signed_by
from sayso.store.repositories import meta

_DATA = ',"data":'


def export(store: BaseStore, write: Callable[[str], object]) -> Report:
    """Seals the log and writes it, a line at a time. A log that does not verify gets no seal, and raises StoreError."""
    store.seal()
    file_hash = sha256()

    def write_entry(entry: Entry) -> None:
        columns = entry._replace(data=None).to_json()
        del columns["data"]
        head = dumps(columns | {"digest": entry.digest.hex(), "hash": entry.hash.hex()})
        line = f"{head[:-1]}{_DATA}{entry.data or 'null'}}}\n"  # the data's own bytes, which the digest covers
        file_hash.update(line.encode())
        write(line)

    report = verify(store, on_entry=write_entry)
    if not report.ok:
        raise StoreError(f"The worklog does not verify, so its export was not sealed. {report.problems[0]}")
    key, store_id = store.db.read(lambda tx: (store.key(tx), meta.read(tx, "id")))
    seal = {
        "store": store_id,
        "at": moment(now()).isoformat(),
        "events": report.events,
        "sha256": file_hash.hexdigest(),
    }
    write(dumps({"type": "seal", "seal": seal, "signature": key.sign(dumps(seal))}) + "\n")
    return report


def public_keys(store: BaseStore) -> list[str]:
    """Returns the store's public key, then its earlier ones."""
    report = Report()
    with store.db.snapshot() as tx:
        read_checkpoints(tx, store.key(tx).public, report)
    return report.public_keys


def verify_export(lines: Iterable[str], keys: list[str]) -> Report:
    """Checks an export against public keys that came from somewhere else. Line ends and blank lines do not count."""
    report, file_hash, sealed = Report(public_keys=keys), sha256(), False
    chains = ChainChecker(report)
    for number, line in enumerate((line.strip() for line in lines), 1):
        if not line:
            continue
        try:
            if sealed:
                report.add_problem(f"Line {number} comes after the seal.")
            elif line.startswith('{"type":"seal"'):
                sealed = True
                _check_seal(line, file_hash.hexdigest(), report)
            else:
                file_hash.update(f"{line}\n".encode())
                chains.check(_entry(line))
        except (ValueError, KeyError, TypeError):
            report.add_problem(f"Line {number} is not as Sayso writes it.")
    chains.finish()
    if not sealed:
        report.add_problem("The file does not end in a seal: it was cut off, or is no export.")
    return report


def _entry(line: str) -> Entry:
    head, _, data = line.partition(_DATA)
    columns = loads(head + "}")
    at = round(datetime.fromisoformat(columns["at"]).timestamp() * 1000)
    call, tool, status = (columns[name] or "" for name in ("call", "tool", "status"))
    digest, hashed = bytes.fromhex(columns["digest"]), bytes.fromhex(columns["hash"])
    content = None if data == "null}" else data[:-1]
    return Entry(columns["run"], columns["seq"], at, columns["type"], call, tool, status, content, digest, hashed)


def _check_seal(line: str, file_hash: str, report: Report) -> None:
    parsed = loads(line)
    seal = parsed["seal"]
    if not any(signed_by(key, dumps(seal), parsed["signature"]) for key in report.public_keys):
        report.add_problem("The seal was changed, or is not signed with this key.")
    elif (seal["events"], seal["sha256"]) != (report.events, file_hash):
        report.add_problem(
            f"The lines are not those that were sealed: {report.events} events, of {seal['events']} then."
        )
    else:
        report.checkpoints, report.sealed_at = 1, datetime.fromisoformat(seal["at"])
