"""How often tool search finds the right tool, and how much of a request it saves.

    python benchmarks/search.py [FOLDER]

FOLDER (or PUBLIC_TEST_DATA) holds `bfcl/`: see CONTRIBUTING.md. All cases' tools are pooled by name, and each
question is the query. The ranking's weights were chosen on the even cases; the odd ones are held out.
"""

import json
import os
import sys
from pathlib import Path

from sayso.agent.own_tools import FOUND_AT_ONCE, search_tool
from sayso.agent.search import ToolIndex
from sayso.core.messages import ToolSpec

BESIDE = Path(__file__).parents[2] / "shared" / "data"


def read(folder):
    return [json.loads(line) for file in sorted(folder.glob("*.json")) for line in file.read_text().splitlines()]


def size(specs):
    return sum(len(json.dumps([spec.name, spec.description, spec.schema], separators=(",", ":"))) for spec in specs)


def main(folder):
    cases = read(folder)
    wanted = {answer["id"]: set().union(*answer["ground_truth"]) for answer in read(folder / "possible_answer")}
    pool = {f["name"]: ToolSpec(f["name"], f["description"], f["parameters"]) for c in cases for f in c["function"]}
    index = ToolIndex(list(pool.values()))
    print(f"{len(pool)} tools, {size(pool.values()):,} bytes of definitions.\n")
    print("| Cases | Needed tools in the top 5 | Cases with all of theirs | Bytes sent |\n|---|---|---|---|")
    for name, some in (("all", cases), ("held out", cases[1::2])):
        hits = needed = whole = sent = 0
        for case in some:
            found = index.search(case["question"][0][-1]["content"], FOUND_AT_ONCE)
            right = wanted[case["id"]] & {spec.name for spec in found}
            hits, needed = hits + len(right), needed + len(wanted[case["id"]])
            whole, sent = whole + (right == wanted[case["id"]]), sent + size([search_tool().spec, *found])
        print(f"| {name}: {len(some)} | {hits / needed:.1%} | {whole / len(some):.1%} | {sent // len(some):,} |")


if __name__ == "__main__":
    data = Path(sys.argv[1] if sys.argv[1:] else os.environ.get("PUBLIC_TEST_DATA", BESIDE)) / "bfcl"
    main(data) if data.is_dir() else print("Tool search was not measured: the public test data is absent.")
