"""Getting the same effect from a provider that refuses or ignores part of a request."""

import json
from dataclasses import replace

import pytest
from aiohttp import web

from sayso.core.errors import ModelError
from sayso.core.json import plain
from sayso.core.messages import Reply, Request, ToolCall, ToolMessage, ToolSpec
from sayso.core.values import Image, Usage
from tests.models.formats import Turn
from tests.models.provider import ADD_NOTE, HI, TOOLS, Status, only

NOT_FORCED = Status(400, 'tool_choice: type "tool" and "any" are not supported for this model.')
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FORCED = replace(HI, tools=TOOLS, tool_choice=ADD_NOTE)


def thinking_call(n):
    return Turn(calls=[(f"c{n}", "add_note", "{}")], signature=f"signed{n}")


def after(request, reply, **changes):
    """The next request, from values that have been through the store."""
    stored = [replace(reply, opaque=plain(reply.opaque)), ToolMessage(reply.calls[0].id, "add_note", "done")]
    return replace(request, **{"messages": [*request.messages, *stored], "tool_choice": "auto", **changes})


def signatures(seen):
    return [entry[1] for entry in seen.history if entry[0] == "signed"]


@only("openai-chat", "openai", "anthropic", "gemini")
async def test_a_refused_forced_choice_is_asked_for_in_words_from_then_on(provider, on_text):
    provider.will(NOT_FORCED, Turn("One"), Turn("Two"))
    model = provider.model()
    for _ in range(2):
        await model.reply(FORCED, on_text)
    assert [seen.choice for seen in provider.seen] == ["add_note", "auto", "auto"]
    assert "calling the tool add_note" in provider.seen[2].history[-1][1]
    assert len(provider.seen[2].tools) == 2


@only("anthropic")
@pytest.mark.parametrize(
    ("name", "options"), [("claude-opus-5-6", {}), ("m", {"thinking": {"type": "enabled", "budget_tokens": 20_000}})]
)
async def test_claude_that_cannot_be_forced_keeps_the_prefix_its_thinking_is_bound_to(provider, name, options):
    provider.will(thinking_call(1), Turn("Done."))
    reply = await provider.model(name, options=options).reply(FORCED)
    await provider.model(name, options=options).reply(after(FORCED, reply))
    first, second = provider.bodies
    assert "tool_choice" not in first and "add_note" in json.dumps(first["messages"])
    assert (second["messages"][:1], second["tools"]) == (first["messages"], first["tools"])
    assert first["max_tokens"] > options.get("thinking", {}).get("budget_tokens", 0)


@only("anthropic")
async def test_thinking_that_is_bound_to_other_tools_is_left_out_for_good(provider, on_text):
    bound = Status(400, "messages.1.content.0: Invalid `signature` in `thinking` block.")
    provider.will(thinking_call(1), bound, thinking_call(2), Turn("Done."))
    request = replace(HI, tools=TOOLS)
    request = after(request, await provider.model().reply(request, on_text), tools=[ADD_NOTE])
    request = after(request, await provider.model().reply(request, on_text))
    await provider.model().reply(request, on_text)
    assert [signatures(seen) for seen in provider.seen] == [[], ["signed1"], [], ["signed2"]]


@only("anthropic")
async def test_interleaved_blocks_go_back_unchanged_and_in_order(provider):
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "one"},
        {"type": "text", "text": "First. "},
        {"type": "redacted_thinking", "data": "two"},
        {"type": "text", "text": "Second."},
        {"type": "tool_use", "id": "c1", "name": "add_note", "input": {"text": "x"}},
    ]
    provider.will(web.json_response({"content": blocks, "stop_reason": "tool_use"}), Turn("Done."))
    await provider.model().reply(after(HI, await provider.model().reply(HI)))
    assert provider.bodies[1]["messages"][1]["content"] == blocks


@only("openai")
async def test_response_items_go_back_with_their_ids_and_phase(provider, on_text):
    turn = replace(thinking_call(1), text="Looking.")
    provider.will(turn, Turn("Done."))
    await provider.model().reply(after(HI, await provider.model().reply(HI, on_text)))
    assert provider.bodies[1]["input"][1:-1] == provider.format.whole(turn)["output"]
    assert provider.bodies[1]["store"] is False


@only("ollama")
async def test_ollama_is_offered_only_what_may_be_called(provider):
    provider.will(Turn("One"), Turn("Two"))
    await provider.model().reply(FORCED)
    await provider.model().reply(replace(FORCED, tool_choice="none"))
    assert [list(seen.tools) for seen in provider.seen] == [["add_note"], []]
    assert "calling the tool add_note" in provider.seen[0].history[-1][1]


@only("openai-chat")
async def test_llama_cpp_is_known_by_its_name_before_any_text_is_passed_on(provider):
    provider.server_name = "llama.cpp"
    provider.will(Turn("<tool_call>"), Turn("Hello"), Turn("Hello"))
    model, chunks = provider.model(), []
    await model.reply(replace(FORCED, tool_choice="none"), chunks.append)
    await model.reply(FORCED)
    assert chunks == ["Hello"]
    assert [(list(seen.tools), seen.choice) for seen in provider.seen[1:]] == [([], "auto"), (["add_note"], "required")]


@only("gemini")
async def test_output_and_tools_in_two_steps(provider):
    refusal = Status(400, "Function calling with a response mime type: 'application/json' is unsupported")
    provider.will(refusal, Turn(calls=[("c1", "add_note", "{}")]), Turn("It is Oslo."), Turn('{"city": "Oslo"}'))
    model, request, chunks = provider.model(), replace(HI, tools=TOOLS, output=CITY), []
    answer = await model.reply(after(request, await model.reply(request)), chunks.append)
    asked = [(bool(seen.tools), bool(seen.output)) for seen in provider.seen]
    assert asked == [(True, True), (True, False), (True, False), (False, True)]
    assert ("".join(chunks), answer.usage) == ('{"city": "Oslo"}', Usage(60, 14, 40))


async def test_a_refused_output_schema_goes_into_the_instructions(provider):
    provider.will(Status(400, "This response_format type is unavailable"), Turn("{}"))
    await provider.model().reply(replace(HI, instructions="Be brief.", output=CITY))
    assert provider.seen[1].output is None
    assert provider.seen[1].instructions.startswith("Be brief.") and '"city"' in provider.seen[1].instructions


@only("anthropic")
async def test_an_open_dictionary_is_not_forced_to_be_empty(provider):
    provider.will(Turn("{}"))
    await provider.model().reply(replace(HI, output={"type": "object", "additionalProperties": {"type": "integer"}}))
    assert provider.seen[0].output is None and "integer" in provider.seen[0].instructions


async def test_a_model_that_takes_no_images_is_told_of_them(provider):
    provider.will(Status(400, "This model does not support image input."), Turn("Hello"))
    shot = [Reply(calls=(ToolCall("c1", "shot", "{}"),)), ToolMessage("c1", "shot", "Taken.", images=[Image("aGk=")])]
    await provider.model().reply(Request(messages=[*HI.messages, *shot]))
    kind, _, text = provider.seen[1].history[-1]
    assert kind == "result" and text.startswith("Taken.") and "1 image" in text


@only("openai-chat")
async def test_a_server_that_refuses_stream_options(provider):
    provider.will(Status(422, "Extra inputs are not permitted: stream_options"), Turn("Hello"))
    await provider.model().reply(HI, lambda text: None)
    assert ["stream_options" in body for body in provider.bodies] == [True, False]


@only("anthropic")
async def test_a_fallback_that_does_not_help_is_tried_once_and_forgotten(provider):
    provider.will(NOT_FORCED, NOT_FORCED, Turn("Hello"))
    model = provider.model()
    with pytest.raises(ModelError, match="not supported for this model"):
        await model.reply(FORCED)
    await model.reply(FORCED)
    assert provider.seen[2].choice == "add_note"


@only("anthropic")
@pytest.mark.parametrize(
    ("options", "marked"), [({}, [2, 3, 4, 5]), ({"cache_control": {"type": "ephemeral"}}, [3, 4, 5])]
)
async def test_cache_breakpoints_stay_within_the_limit(provider, options, marked):
    provider.will(Turn("Hello"))
    tools = [ToolSpec(f"t{n}", "", {}, cache=n < 6) for n in range(8)]
    await provider.model(options=options).reply(replace(HI, tools=tools))
    assert [n for n, tool in enumerate(provider.bodies[0]["tools"]) if "cache_control" in tool] == marked


@only("openai")
async def test_cached_tools_give_openai_a_cache_key(provider):
    provider.will(*[Turn("Hello")] * 3)
    for cache in (False, True, True):
        await provider.model().reply(replace(HI, tools=[replace(ADD_NOTE, cache=cache)]))
    none, first, second = (body.get("prompt_cache_key") for body in provider.bodies)
    assert none is None and first and first == second
