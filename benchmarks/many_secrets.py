"""What many stored secrets cost a start, a call and a change, beside 10.

    python benchmarks/many_secrets.py [--secrets 50000] [--rounds 9]

Each figure is CPU time, and the least of several fresh processes. The stores take turns, so that load on the machine
falls on all alike.
"""

import argparse
import json
import os
import random
import shutil
import string
import subprocess
import sys
import time
from pathlib import Path

import psutil
from pydantic import SecretStr

from sayso import Runtime, Settings, tool
from sayso.runtime.changes import SecretChange, SettingChange
from sayso.runtime.profile import Profile
from sayso.store.keys import Key
from sayso.store.repositories.secrets import SecretId
from sayso.store.repositories.settings import SettingId

FOLDER = Path(__file__).parents[1] / ".bench" / "secrets"
FEW, CALLS = 10, 300
KINDS = {"named": "Named secrets", "owners": "Owners' secret settings", "short": "Named secrets of 12 characters"}
COLUMNS = {
    "process": "Process start to first result",
    "start": "Of that, after imports",
    "call": "A call",
    "large": "A call with a 20 kB result",
    "change": "A new secret, and the next call",
    "replace": "A replaced secret, and the next call",
}


class Payments(Settings):
    api_key: SecretStr


@tool(severity="read-only")
async def orders(count: int, settings: Payments) -> list[dict[str, object]]:
    """List orders."""
    return [
        {"order": f"A{number * 7919}", "cents": number * 131, "note": "Left at the door"} for number in range(count)
    ]


def value_of(kind, number):
    chance = random.Random(number)
    length = 9 if kind == "short" else chance.randrange(24, 64)
    return "sk-" + "".join(chance.choices(string.ascii_letters + string.digits, k=length))


def change_for(kind, number, value):
    if kind == "owners":
        return SettingChange(SettingId("local", "Payments", "api_key", f"owner-{number}"), value, is_secret=True)
    return SecretChange(SecretId(f"secret-{number}"), value)


def fill(path, kind, count):
    with Runtime(path, tools=[orders]) as runtime:
        runtime.admin.set_setting("orders", "api_key", {"secret": "secret-0"})
        for first in range(0, count, 1000):
            numbers = range(first, min(first + 1000, count))
            runtime.admin.change(*(change_for(kind, number, value_of(kind, number)) for number in numbers))


def cpu_ms(work, times=1):
    began = time.process_time()
    for number in range(times):
        work(number)
    return (time.process_time() - began) * 1000 / times


def caller_of(runtime, owner):
    agent = Profile(name="clerk", owner=owner, tiers=("reader",), tools=tuple(runtime.catalog.operations.values()))

    def call(count):
        assert runtime.call("orders", {"count": count}, agent=agent).status == "ok"

    return call


def measure(path, kind, count):
    began = time.process_time()
    with Runtime(path, tools=[orders]) as runtime:
        call = caller_of(runtime, "owner-1")
        call(1)
        figures = {"process": time.process_time() * 1000, "start": (time.process_time() - began) * 1000}
        figures["call"] = cpu_ms(lambda _: call(1), CALLS)
        figures["large"] = cpu_ms(lambda _: call(350), CALLS // 10)

        def change(number):
            runtime.admin.change(change_for(kind, number, value_of(kind, -1 - number - count)))
            call(1)

        figures["replace"] = cpu_ms(lambda number: change(2 + number), 5)
        figures["change"] = cpu_ms(lambda number: change(count + number), 66)
        last = value_of(kind, count - 1)
        assert runtime.store.secrets.scrub(f"({last})") == "([secret])"
    return figures


def serve_owners(path, count):
    """Prints the cost of a call and the memory, as one process calls once for each owner."""
    print("\n| Owners served by one process | ms a call | MB in use |\n|---|---|---|")
    with Runtime(path, tools=[orders]) as runtime:
        step = count // 5
        for first in range(0, step * 5, step):
            took = cpu_ms(lambda number, first=first: caller_of(runtime, f"owner-{first + number}")(1), step)
            print(f"| {first + step:,} | {took:.2f} | {psutil.Process().memory_info().rss / 1e6:.0f} |")


def in_fresh_process(kind, count):
    """Measures a copy of the store, so that every round starts from the same one."""
    shutil.rmtree(scratch := FOLDER / "scratch", ignore_errors=True)
    shutil.copytree(FOLDER / f"{kind}-{count}", scratch)
    command = [sys.executable, __file__, "--measure", kind, "--secrets", str(count)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"XDG_STATE_HOME": str(scratch / "state")}))


def main(many, rounds):
    shutil.rmtree(FOLDER, ignore_errors=True)
    os.environ.update(SAYSO_KEY=Key().text, XDG_STATE_HOME=str(FOLDER / "state"))
    print(f"| ms of CPU with {FEW} secrets, and with {many:,} | {' | '.join(COLUMNS.values())} |")
    print("|---" * (len(COLUMNS) + 1) + "|")
    for kind, title in KINDS.items():
        for count in (FEW, many):
            fill(FOLDER / f"{kind}-{count}" / "store.db", kind, count)
        samples = [[in_fresh_process(kind, count) for count in (FEW, many)] for _ in range(rounds)]
        cells = []
        for column in COLUMNS:
            few_ms, many_ms = (min(sample[side][column] for sample in samples) for side in (0, 1))
            cells.append(f"{few_ms:.3g}, {many_ms:.3g} ({many_ms / few_ms:.2f})")
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
    subprocess.check_call([sys.executable, __file__, "--serve-owners", "--secrets", str(many)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--secrets", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--measure", choices=KINDS, help=argparse.SUPPRESS)
    parser.add_argument("--serve-owners", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(FOLDER / "scratch" / "store.db", options.measure, options.secrets)))
    elif options.serve_owners:
        serve_owners(FOLDER / f"owners-{options.secrets}" / "store.db", min(options.secrets, 10_000))
    else:
        main(options.secrets, options.rounds)
