"""A conversation of 1,000 turns, each with a result of 45,000 characters. Prints a Markdown table.

    .venv/bin/python benchmarks/conversation.py [CONTEXT_TOKENS] [sqlite|postgres]

The model is in this process and answers at once, so the time is Sayso's. A turn is a message, a call and an answer.
"""

import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from sayso import Runtime
from sayso.store.keys import Key

sys.path.append(str(Path(__file__).parents[1]))
from tests.agent.small_model import SmallModel, reader
from tests.postgres import Cluster

TURNS, ROW, RESULT = 1000, 200, 45_000


def main(tokens="8000", database="sqlite"):
    with ExitStack() as stack:
        (parent := Path(".bench")).mkdir(exist_ok=True)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent))).resolve()
        os.environ.update(SAYSO_KEY=Key().text, XDG_STATE_HOME=str(folder))
        location = stack.enter_context(Cluster()).create_database() if database == "postgres" else folder / "store.db"
        model = SmallModel(int(tokens))
        agent = reader(stack.enter_context(Runtime(location)), model)
        print("| Turns | CPU a turn, ms | Time a turn, ms | Memory, MiB |\n|---|---|---|---|")
        for first in range(0, TURNS, ROW):
            cpu, times = time.process_time(), []
            for number in range(first, first + ROW):
                began = time.perf_counter()
                if (run := agent.run(f"read {number} {RESULT}", conversation="long")).status != "completed":
                    sys.exit(f"Turn {number + 1} failed: {run.error}")
                times.append(time.perf_counter() - began)
            cpu, memory = (time.process_time() - cpu) / ROW, psutil.Process().memory_info().rss >> 20
            median = statistics.median(times)
            print(f"| {first + 1} to {first + ROW} | {cpu * 1000:.1f} | {median * 1000:.1f} | {memory} |")
        print(f"\n{model.refused} refused. {model.cache_misses} of {model.answered} requests changed what came before.")


if __name__ == "__main__":
    main(*sys.argv[1:])
