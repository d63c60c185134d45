"""How long `sayso policy replay` takes over 100,000 recorded calls, as a whole command."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from sayso import load
from sayso.core.events import Ended, Requested, RunStarted, RunStatusChanged, Started
from sayso.core.status import CallStatus, RunStatus
from sayso.core.values import Caller, Tier, call_id
from sayso.store import Journal
from sayso.store.keys import Key

FOLDER = Path(".bench/replay").absolute()
TOOLS = '''
from sayso import tool

@tool(severity="read-only")
def find_order(order: str) -> dict:
    """Look up an order."""
    return {"order": order, "cents": 9000}

@tool(severity="mutating-recoverable")
def credit(order: str, cents: int) -> str:
    """Credit an order."""
    return "Credited"
'''
RULE = '[[rules]]\nsource = "shop"\noperation = "credit"\n'
PROPOSALS = {
    "a severity": RULE + 'severity = "destructive"',
    "a condition": RULE + 'approve_when = "args.cents > 5000"',
    "earlier results and a daily cap": RULE
    + "deny_when = '!results.exists(r, r.args.order == args.order && args.cents <= r.content.cents)'\n"
    + 'limits = [{ max = 200000, sum = "args.cents", per = "1d", by = "user" }]',
}


async def record(project, first: int, last: int) -> None:
    """Runs of a look-up and a credit, written as the pipeline writes them."""
    store, tools = project.runtime.store, project.runtime.catalog.operations

    async def run(number: int) -> None:
        journal = Journal.start(store, RunStarted(caller=Caller((Tier.OPERATOR,), "support", user=f"u{number % 1000}")))
        order = {"order": f"A{number}"}
        steps = [
            ("shop.find_order", order, order | {"cents": 9000}),
            ("shop.credit", order | {"cents": number * 37 % 10_000}, "Credited"),
        ]
        for place, (name, arguments, content) in enumerate(steps, 1):
            of, tool = {"call": call_id(journal.state.id, place), "tool": name}, tools[name]
            journal.add(Requested(**of, name=tool.name, raw=json.dumps(arguments)))
            journal.add(
                Started(**of, arguments=arguments, severity=tool.severity, definition=tool.version, rule="code")
            )
            journal.add(Ended(**of, status=CallStatus.OK, content=content, latency_ms=1.0))
        journal.add(RunStatusChanged(status=RunStatus.COMPLETED))
        await journal.commit(release=True)

    for start in range(first // 2, last // 2, 500):
        await asyncio.gather(*map(run, range(start, start + 500)))


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    os.environ.update(SAYSO_KEY=Key().text, SAYSO_DATABASE_URL="", XDG_STATE_HOME=str(FOLDER / "state"))
    (FOLDER / "tools.py").write_text(TOOLS)
    (FOLDER / "sayso.toml").write_text('[sources.shop]\nkind = "python"\nmodule = "tools.py"\n')
    print("| Recorded calls | Proposed rule | Seconds | Outcome |\n|---:|---|---:|---|")
    for first, last in ((0, 10_000), (10_000, 100_000)):
        with load(FOLDER) as project:
            asyncio.run(record(project, first, last))
        for name, rules in PROPOSALS.items():
            (FOLDER / "proposed.toml").write_text(rules)
            began = time.perf_counter()
            command = [sys.executable, "-m", "sayso", "policy", "replay", "proposed.toml", "--history"]
            printed = subprocess.check_output(command, cwd=FOLDER, text=True)
            print(f"| {last:,} | {name} | {time.perf_counter() - began:.1f} | {printed.splitlines()[1]} |", flush=True)


if __name__ == "__main__":
    main()
