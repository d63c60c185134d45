"""Public tool definitions and calls, through the agent and every adapter. The judge is the jsonschema package."""

import json
from collections import Counter
from functools import cache

import jsonschema
import pytest

from sayso import Agent, Runtime, Tool
from tests.models.formats import Turn

BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
SAMPLES = {"string": "Grüße 😀", "number": 2, "integer": 2, "boolean": True, "null": None}


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def standard(schema):
    """The schema with JSON Schema's type names."""
    fixed = {key: value for key, value in schema.items() if (key, value) != ("type", "any")}
    if "type" in fixed:
        fixed["type"] = BFCL_TYPES.get(fixed["type"], fixed["type"])
    if "items" in fixed:
        fixed["items"] = standard(fixed["items"])
    if "properties" in fixed:
        fixed["properties"] = {name: standard(each) for name, each in fixed["properties"].items()}
    return fixed


def first_accepted(value):
    """An answer lists the accepted values of each key, at every depth."""
    if isinstance(value, dict):
        options = {key: each if isinstance(each, list) else [each] for key, each in value.items()}
        return {key: first_accepted(each[0]) for key, each in options.items() if each and each[0] != ""}
    return [first_accepted(item) for item in value] if isinstance(value, list) else value


def closed(schema):
    """Sayso refuses an argument that is not declared, unless the schema says that it takes others."""
    schema = dict(schema)
    if schema.get("properties"):
        schema["properties"] = {name: closed(each) for name, each in schema["properties"].items()}
        schema.setdefault("additionalProperties", False)
    if "items" in schema:
        schema["items"] = closed(schema["items"])
    return schema


def fits(schema, arguments):
    return jsonschema.Draft202012Validator(closed(schema)).is_valid(arguments)


@cache
def bfcl_cases(folder):
    """Each case's definitions, and its calls with whether they fit."""
    answers = {
        each["id"]: each["ground_truth"] for path in folder.glob("possible_answer/*.json") for each in lines(path)
    }
    cases = []
    for case in (case for path in sorted(folder.glob("*.json")) for case in lines(path)):
        tools = {each["name"]: (each["description"], standard(each["parameters"])) for each in case["function"]}
        calls = [(name, first_accepted(each)) for answer in answers[case["id"]] for name, each in answer.items()]
        cases.append((tools, [(name, sent, fits(tools[name][1], sent)) for name, sent in calls]))
    return cases


def sample(schema):
    """A value with every property, made from the schema alone."""
    if "const" in schema or "enum" in schema:
        return schema["const"] if "const" in schema else schema["enum"][0]
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return sample({key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")} | branches[0])
    kind = schema.get("type", "string")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        return {name: sample(each) for name, each in schema.get("properties", {}).items()}
    return [sample(schema.get("items", {}))] if kind == "array" else SAMPLES[kind]


async def replay(provider, runtime, definitions, calls, *, stream):
    """Has the model make the calls in one turn, and checks what became of each."""
    received = []

    def declare(name, description, schema):
        async def record(**arguments):
            received.append((name, arguments))
            return "done"

        return Tool.from_schema(name, description, schema, record, severity="read-only")

    tools = {name: declare(name, *definition) for name, definition in definitions.items()}
    agent = Agent(f"{provider.prefix}:m", base_url=provider.address, tools=list(tools.values()), runtime=runtime)
    spelled = [(f"c{n}", tools[name].wire_name, json.dumps(sent)) for n, (name, sent, _) in enumerate(calls)]
    provider.will(Turn(calls=spelled), Turn("Done."))
    run = [update async for update in agent.astream("Go")][-1].run if stream else await agent.arun("Go")

    assert run.output == "Done."
    assert [call.status for call in run.calls] == ["ok" if fit else "invalid" for _, _, fit in calls], calls
    expected = [(name, sent) for name, sent, fit in calls if fit]
    assert Counter(map(json.dumps, received)) == Counter(map(json.dumps, expected))
    offered = {name: schema["properties"].keys() for name, schema in provider.seen[-1].tools.items()}
    assert offered == {tool.wire_name: tool.schema.get("properties", {}).keys() for tool in tools.values()}
    assert [entry[3] for entry in provider.seen[-1].history if entry[0] == "call"] == [sent for _, sent, _ in calls]
    return Counter(str(call.status) for call in run.calls)


@pytest.mark.slow
async def test_the_berkeley_cases(provider, public_data):
    cases, statuses = bfcl_cases(public_data / "bfcl"), Counter()
    async with Runtime("replay.db") as runtime:
        for n, (definitions, calls) in enumerate(cases):
            statuses += await replay(provider, runtime, definitions, calls, stream=n % 2)
    assert (len(cases), statuses) == (1000, {"ok": 1743, "invalid": 4})


async def test_githubs_tools(provider, public_data):
    listed = lines(public_data / "github-mcp" / "tools.jsonl")
    definitions = {each["name"]: (each["description"], each["inputSchema"]) for each in listed}
    whole = [(name, sample(schema)) for name, (_, schema) in definitions.items()]
    misspelt = [(name, {**sent, "ownr": "ada"}) for name, sent in whole if sent]
    statuses = Counter()
    async with Runtime("replay.db") as runtime:
        for stream, calls in ((False, whole), (True, whole), (False, misspelt)):
            judged = [(name, sent, fits(definitions[name][1], sent)) for name, sent in calls]
            statuses += await replay(provider, runtime, definitions, judged, stream=stream)
    assert (len(definitions), statuses) == (117, {"ok": 2 * 117, "invalid": len(misspelt)})
