"""What every adapter does, streamed and not."""

import copy
import json
from dataclasses import replace

import pytest

from sayso.core.calls import CallState
from sayso.core.errors import ConfigError, ModelError
from sayso.core.events import Requested
from sayso.core.json import plain
from sayso.core.messages import Model, Reply, Request, ToolCall, ToolMessage, ToolSpec, UserMessage
from sayso.core.rendering import as_tool_call
from sayso.core.values import Image, Usage
from tests.models.formats import FORMATS, Turn
from tests.models.provider import ADD_NOTE, HI, TOOLS, only, serving

VENDORS = ("openai-chat", "openai", "anthropic", "gemini")
CALLS = [("c1", "get_order", '{"order": "Ä1 😀"}'), ("c2", "add_note", '{"n": 123456789012345678901234567890}')]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def answered(reply):
    return [reply, *(ToolMessage(call.id, call.name, "done") for call in reply.calls)]


async def test_text_and_usage(provider, on_text):
    provider.will(Turn("Grüße, 世界 😀\n\ndata: x"))
    model = provider.model()
    reply = await model.reply(replace(HI, instructions="Be brief."), on_text)
    assert (reply.text, reply.calls, reply.cut_off) == ("Grüße, 世界 😀\n\ndata: x", (), None)
    assert reply.usage == Usage(30, 7, 0 if provider.prefix == "ollama" else 20)
    assert (provider.seen[0].instructions, provider.seen[0].history) == ("Be brief.", [("user", "Hi")])
    assert isinstance(model, Model) and model.name == f"{provider.prefix}:m"


async def test_text_is_passed_on_chunk_by_chunk_without_reasoning(provider):
    provider.will(Turn("Hello, world", signature="c2ln"))
    chunks = []
    await provider.model().reply(HI, chunks.append)
    assert chunks == ["Hello", ", wor", "ld"]


async def test_missing_usage_is_zero(provider, on_text):
    provider.will(Turn("Hello", usage=False))
    assert (await provider.model().reply(HI, on_text)).usage == Usage()


async def test_calls_and_results_make_the_round_trip_exactly(provider, on_text):
    provider.will(Turn("Looking.", CALLS), Turn("Done."))
    model = provider.model()
    reply = await model.reply(replace(HI, tools=TOOLS), on_text)
    expected = [(call_id, name, json.loads(arguments)) for call_id, name, arguments in CALLS]
    assert [(call.id, call.name, json.loads(call.arguments)) for call in reply.calls] == expected
    await model.reply(Request(messages=[*HI.messages, *answered(reply)], tools=TOOLS), on_text)
    calls, results = [("call", *call) for call in expected], [("result", "c1", "done"), ("result", "c2", "done")]
    assert provider.seen[1].history == [("user", "Hi"), ("text", "Looking."), *calls, *results]
    assert provider.seen[1].tools == {spec.name: spec.schema for spec in TOOLS}


@pytest.mark.parametrize("call_id", ["", "same"])
async def test_blank_and_repeated_ids_are_passed_on_as_two_calls(provider, on_text, call_id):
    provider.will(Turn(calls=[(call_id, "get_order", '{"order":"A1"}'), (call_id, "get_order", '{"order":"B2"}')]))
    reply = await provider.model().reply(HI, on_text)
    assert reply.calls == tuple(ToolCall(call_id, "get_order", f'{{"order":"{order}"}}') for order in ("A1", "B2"))


async def test_a_reply_at_the_token_limit_is_cut_off(provider, on_text):
    provider.will(Turn(calls=[("c1", "refund", '{"order": "A1",')], cut=True))
    assert (await provider.model().reply(HI, on_text)).cut_off == "the token limit was reached"


@only(*VENDORS)
@pytest.mark.parametrize("choice", ["auto", "none", "required", ADD_NOTE])
async def test_tool_choice(provider, choice):
    provider.will(Turn("Hello"), Turn("Hello"))
    await provider.model().reply(replace(HI, tools=TOOLS, tool_choice=choice))
    assert (provider.seen[0].choice, len(provider.seen[0].tools)) == (getattr(choice, "name", choice), 2)
    await provider.model().reply(replace(HI, tool_choice="none", parallel_tool_calls=False))
    assert (provider.seen[1].choice, provider.seen[1].parallel) == ("auto", None)


@pytest.mark.parametrize("parallel", [None, True, False])
async def test_parallel_tool_calls(provider, parallel):
    provider.will(Turn("Hello"))
    await provider.model().reply(replace(HI, tools=TOOLS, parallel_tool_calls=parallel))
    if provider.prefix in ("gemini", "ollama"):
        assert ("at most one" in provider.seen[0].instructions) == (parallel is False)
    else:
        assert provider.seen[0].parallel is parallel
    assert parallel is not None or "parallel" not in json.dumps(provider.bodies[0])


@only(*VENDORS)
@pytest.mark.parametrize("tools", [(), TOOLS])
async def test_output_is_asked_for_in_the_providers_format(provider, tools):
    provider.will(Turn('{"city": "Oslo"}'))
    await provider.model().reply(replace(HI, tools=tools, output=CITY))
    assert CITY.items() <= provider.seen[0].output.items()
    assert len(provider.seen[0].tools) == len(tools)


async def test_images_reach_the_model(provider):
    provider.will(Turn("A cat."))
    reply = Reply(calls=(ToolCall("c1", "shot", "{}"), ToolCall("c2", "shot", "{}")))
    results = [ToolMessage("c1", "shot", "one", images=[Image("aGk=", "image/jpeg")]), ToolMessage("c2", "shot", "two")]
    await provider.model().reply(Request(messages=[*HI.messages, reply, *results]))
    media_type = "" if provider.prefix == "ollama" else "image/jpeg"
    expected = [("image", f"data:{media_type};base64,aGk="), ("result", "c1", "one"), ("result", "c2", "two")]
    assert sorted(provider.seen[0].history[3:]) == expected


@pytest.mark.parametrize("calls", [CALLS, []])
async def test_reasoning_goes_back_after_a_trip_through_json(provider, on_text, calls):
    provider.will(Turn("Private words", calls, signature="c2lnbmVk"), Turn("Done."))
    reply = await provider.model().reply(HI, on_text)
    assert "Private" not in json.dumps(reply.opaque) and "get_order" not in json.dumps(reply.opaque)
    stored = replace(reply, text="[redacted]", opaque=plain(reply.opaque))
    await provider.model().reply(Request(messages=[*HI.messages, *answered(stored), UserMessage("Go on")]))
    assert provider.seen[1].history[1:3] == [("signed", "c2lnbmVk"), ("text", "[redacted]")]


async def test_a_history_from_another_provider_is_sent_without_its_reasoning(provider):
    messages = [*HI.messages]
    for prefix in VENDORS:
        if type(FORMATS[prefix]) is not type(provider.format):
            async with serving(prefix) as other:
                other.will(Turn("Looking.", [(f"{prefix}.call:0", "get_order", "{}")], signature="c2lnbmVk"))
                messages += answered(await other.model().reply(Request(messages=messages)))
    provider.will(Turn("Done."))
    await provider.model().reply(Request(messages=messages))
    assert [entry[0] for entry in provider.seen[0].history] == [
        "user",
        *["text", "call", "result"] * (len(messages) // 2),
    ]


async def test_empty_replies_and_neighbouring_user_messages(provider):
    provider.will(Turn("Hello"))
    messages = [UserMessage("One"), Reply(), UserMessage("Two"), Reply(" \n"), UserMessage("Three"), Reply("Yes?")]
    await provider.model().reply(Request(messages=[*messages, UserMessage("")]))
    *users, answer, last = provider.seen[0].history
    assert "\n\n".join(text for _, text in users) == "One\n\nTwo\n\nThree"
    assert (answer, last[0]) == (("text", "Yes?"), "user")


@pytest.mark.parametrize("name", ["", "multi_tool_use.parallel", "9 lives", "x" * 300])
async def test_a_call_to_an_impossible_name_leaves_a_history_that_is_accepted(provider, name):
    provider.will(Turn("Sorry."))
    call = as_tool_call(CallState.of(Requested(name=name, wire_id="c1")))
    messages = [*HI.messages, Reply(calls=(call,)), ToolMessage("c1", call.name, "No such tool", True)]
    assert (await provider.model().reply(Request(messages=messages))).text == "Sorry."


async def test_lone_surrogates_are_sent_as_question_marks(provider):
    provider.will(Turn("Hello"))
    await provider.model().reply(Request(messages=[UserMessage("caf\udce9")], instructions="\ud800"))
    assert (provider.seen[0].history, provider.seen[0].instructions) == ([("user", "caf?")], "?")


async def test_odd_schemas_are_adapted_in_a_copy(provider):
    node = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}}
    schemas = {
        "recursive": {"$ref": "#/$defs/Node", "$defs": {"Node": node}},
        "declared": {"$schema": "http://json-schema.org/draft-07/schema#", **CITY},
        "bare": {"type": "object"},
        "empty": {},
        "union": {"oneOf": [CITY, {"properties": {"code": {"type": "integer"}}}]},
    }
    before = copy.deepcopy(schemas)
    provider.will(Turn("Hello"))
    await provider.model().reply(replace(HI, tools=[ToolSpec(name, "", schema) for name, schema in schemas.items()]))
    sent = {name: list(schema["properties"]) for name, schema in provider.seen[0].tools.items()}
    assert sent == {"recursive": ["children"], "declared": ["city"], "bare": [], "empty": [], "union": ["city", "code"]}
    assert schemas == before


async def test_an_impossible_tool_is_named(provider):
    provider.model().check(ADD_NOTE)
    with pytest.raises(ConfigError, match=f"{provider.prefix}:m cannot take the tool 'odd'"):
        provider.model().check(ToolSpec("odd", "", {"type": "string"}))


async def test_messages_and_tools_are_encoded_once(provider, monkeypatch):
    provider.will(Turn(calls=CALLS, signature="c2ln"), Turn("Done."), Turn("Done."))
    model = provider.model()
    request = Request(messages=[*HI.messages, *answered(await model.reply(HI))], tools=TOOLS)
    await model.reply(request)
    monkeypatch.setattr(model, "format_message", None)
    monkeypatch.setattr(model, "format_tool", None)
    await model.reply(request)
    assert provider.bodies[2] == provider.bodies[1]


async def test_options_are_sent_in_the_providers_spelling(provider):
    provider.will(Turn("Hello"))
    await provider.model(options={"max_tokens": 50, "timeout": "1m"}).reply(HI)
    body = provider.bodies[0]
    names = {"openai": "max_output_tokens", "gemini": "maxOutputTokens", "ollama": "num_predict"}
    assert (body.get("generationConfig") or body.get("options") or body)[names.get(provider.prefix, "max_tokens")] == 50


@pytest.mark.parametrize(
    "turn", [Turn("x" * 3000), Turn(calls=[("c", "f", f'{{"a": "{"x" * 3000}"}}')]), Turn(signature="abcd" * 800)]
)
async def test_an_oversized_reply_is_refused(provider, on_text, turn):
    provider.will(turn)
    with pytest.raises(ModelError, match="more than 2,000 bytes"):
        await provider.model().reply(replace(HI, max_bytes=2000), on_text)


async def test_a_streams_envelopes_do_not_count_towards_the_limit(provider):
    provider.will(Turn("x" * 1000))
    assert len((await provider.model().reply(replace(HI, max_bytes=2000), lambda text: None)).text) == 1000
