"""Racing two processes' transactions."""

import threading
from concurrent.futures import ThreadPoolExecutor


def race(open_runtime, work, rounds=15):
    """Has two stores run `work(tx, round)` at the same moment, with no lock. Returns each round's sorted results."""
    start = threading.Barrier(2)

    def run(store):
        results = []
        for number in range(rounds):
            start.wait(30)
            results.append(store.write(lambda tx, number=number: work(tx, number), locks=[]))
        return results

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(run, [open_runtime().store, open_runtime().store])
    return [sorted(pair) for pair in zip(first, second, strict=True)]
