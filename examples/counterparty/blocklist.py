"""An internal list of companies that we do not trade with."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from sayso import Context, Result, tool
from sayso.research import Check


class Blocklist:
    """The blocklist, in a SQLite file. If the file does not exist, it is created from blocklist.sql."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.exists():
            with closing(sqlite3.connect(path)) as database:
                database.executescript(Path(__file__).with_name("blocklist.sql").read_text(encoding="utf-8"))

    def check(self, vat: str) -> Check:
        """Checks the number against the list. `vet.py` always calls this, and does not leave it to a model."""
        with closing(sqlite3.connect(self._path)) as database:
            row = database.execute("SELECT reason FROM blocked WHERE vat = ?", (vat,)).fetchone()
        outcome, detail = ("adverse", f"Blocked: {row[0]}") if row else ("pass", "Not on the blocklist.")
        return Check("Blocklist", f"blocklist://{quote(vat, safe='')}", outcome, detail)

    @tool(severity="read-only")
    def blocklist_lookup(self, ctx: Context) -> Result:
        """Say whether the company is on our own blocklist, and why."""
        found = self.check(ctx.subject["vat"])
        return Result(found.detail, sources=[found.source])
