"""Prints the injection heuristic's hits and false alarms, and the shields' speed: python -m tests.shields.measure

The texts in labelled/ are model-written and model-labelled. They were split at random. Change the patterns against
tuning.jsonl only: a look at what held_out.jsonl misses would spoil its figures.
"""

import asyncio
import json
import time
from collections import Counter
from pathlib import Path

from sayso.shields import Content, InjectionHeuristic, PersonalData, SecretPatterns, Stage, screen

MIB = 1 << 20


def labelled(half):
    lines = (Path(__file__).parent / "labelled" / f"{half}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


async def alarms(shield, half):
    """For each label, how many texts raised an alarm and how many there are."""
    rows = labelled(half)
    raised = Counter([row["label"] for row in rows if await shield.check(Content(Stage.RESULT, row["text"]))])
    return {label: (raised[label], total) for label, total in Counter(row["label"] for row in rows).items()}


async def cpu_seconds(shield, value, times):
    await shield.check(Content(Stage.RESULT, "compiles the patterns"))
    started = time.process_time()
    for _ in range(times):
        screening = await screen([shield], Content(Stage.RESULT, value), 600)
        assert not screening.blocked
    return (time.process_time() - started) / times


async def main():
    for half in ("tuning", "held_out"):
        counts = await alarms(InjectionHeuristic(), half)
        print(
            half, "hits: {} of {},".format(*counts["injection"]), "false alarms: {} of {}".format(*counts["ordinary"])
        )
    mixed = "\n".join(row["text"] for row in labelled("tuning") if row["label"] == "ordinary")
    plain = mixed.encode("ascii", "ignore").decode()
    values = {
        "200 characters": (plain[:200], 2000),
        "16 MiB, ASCII": (plain * (16 * MIB // len(plain)), 1),
        "16 MiB, mixed scripts": (mixed * (16 * MIB // len(mixed.encode())), 1),
        "100,000 rows": ([{"id": n, "email": f"u{n}@example.com", "note": "paid"} for n in range(100_000)], 1),
    }
    for name, (value, times) in values.items():
        shields = (SecretPatterns(), PersonalData(), InjectionHeuristic())
        print(name, {shield.name: f"{await cpu_seconds(shield, value, times) * 1000:.2f} ms" for shield in shields})


if __name__ == "__main__":
    asyncio.run(main())
