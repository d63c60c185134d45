"""How many calls a model gets right, on the first 30 of BFCL's `multiple` cases: `python demo_model.py [MODEL]`.

Each case offers two to four tools. A call is right if it names the labelled tool and every argument has one of its
labelled values. CONTRIBUTING.md says where the data goes.
"""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

from sayso.core.messages import Request, ToolSpec, UserMessage
from sayso.models import open_model

CASES = 30
FILE = "BFCL_v4_multiple.json"


def lines(file):
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()[:CASES]]


def fits(value, label):
    """An object's label lists the values that each key may have. An empty text among them means it may be left out."""
    if isinstance(label, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= label.keys()
            and all(any(fits(value.get(key, ""), each) for each in allowed) for key, allowed in label.items())
        )
    if isinstance(label, list):
        return isinstance(value, list) and len(value) == len(label) and all(map(fits, value, label))
    return value.casefold() == label.casefold() if isinstance(value, str) and isinstance(label, str) else value == label


async def main(name, folder):
    model, right_tools, right_calls, start = open_model(name), 0, 0, time.monotonic()
    for case, answer in zip(lines(folder / FILE), lines(folder / "possible_answer" / FILE), strict=True):
        tools = [ToolSpec(f["name"].replace(".", "_"), f["description"], f["parameters"]) for f in case["function"]]
        reply = await model.reply(Request(messages=[UserMessage(case["question"][0][-1]["content"])], tools=tools))
        ((tool, arguments),) = answer["ground_truth"][0].items()
        if [call.name for call in reply.calls] == [tool.replace(".", "_")] and not reply.cut_off:
            right_tools += 1
            right_calls += fits(json.loads(reply.calls[0].arguments), arguments)
    print(f"{name}: the right tool in {right_tools} of {CASES} cases, and the whole call in {right_calls}")
    print(f"{time.monotonic() - start:.0f} s in all")


if __name__ == "__main__":
    model = sys.argv[1] if len(sys.argv) > 1 else "local:granite-350m"
    asyncio.run(main(model, Path(os.environ["PUBLIC_TEST_DATA"], "bfcl")))
