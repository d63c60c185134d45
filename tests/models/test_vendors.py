"""What single vendors want. The stand-ins refuse in the vendors' words."""

import json
import re
from base64 import b64encode
from dataclasses import replace
from itertools import pairwise

import orjson
import pytest
from aiohttp import web

from sayso.core.errors import ConfigError, ModelError
from sayso.core.messages import Reply, Request, ToolCall, ToolMessage, ToolSpec, UserMessage
from sayso.core.values import Image
from sayso.models import open_model
from tests.models.formats import Turn
from tests.models.provider import HI, Status, Stream, only, openrouter_error
from tests.models.test_fallbacks import FORCED, NOT_FORCED, after

CALL = [("c1", "add_note", "{}")]
AZURE = "https://shop.openai.azure.com/openai/v1"
chat = only("openai-chat")


def image(start, name, media_type="image/png"):
    return Image(b64encode(start.ljust(12, b"\0") + name).decode(), media_type)


def with_results(*images):
    """A history with one result for each list of images."""
    messages = [*HI.messages]
    for n, each in enumerate(images):
        call = ToolCall(f"toolu_{n}", "shot", "{}")
        messages += [Reply(calls=(call,)), ToolMessage(call.id, "shot", "Taken.", images=each)]
    return Request(messages=messages)


def images_seen(seen):
    return [entry[1].partition(",")[2] for entry in seen.history if entry[0] == "image"]


async def body_for(name, address, request=HI, **options):
    """What would be sent to a host that the tests must not reach."""
    model = open_model(name, base_url=address, api_key="made-up", options=options)
    model._endpoint = await model.connect()
    return orjson.loads(orjson.dumps(model.body(request, False, frozenset())))


GOOD = [image(b"\x89PNG", b"one"), image(b"\xff\xd8\xff", b"two", "image/jpeg"), image(b"\x89PNG", b"three")]


@pytest.mark.parametrize("bad", [image(b"BM", b"x", "image/bmp"), image(b"GIF8", b"x"), image(b"\x89PNG", b"torn")])
async def test_a_refused_image_is_left_out_alone_and_from_then_on(provider, bad):
    provider.rule = lambda body: bad.data in json.dumps(body) and Status(400, "Could not process image")
    provider.will(Turn("One"), Turn("Two"))
    model, request = provider.model(), with_results(GOOD[:1], [GOOD[1], bad], GOOD[2:])
    await model.reply(request)
    assert images_seen(provider.seen[-1]) == [each.data for each in GOOD]
    assert "1 image(s) which could not be shown" in str(provider.seen[-1].history)
    sent = len(provider.bodies)
    await model.reply(request)
    assert provider.bodies[sent:] == [provider.bodies[sent - 1]]


@only("gemini")
async def test_an_images_mime_type_is_not_taken_for_the_outputs(provider):
    provider.will(Status(400, "Unsupported MIME type: image/bmp"), Turn("{}"))
    await provider.model().reply(replace(with_results([image(b"BM", b"x", "image/bmp")]), output={"type": "object"}))
    assert provider.seen[1].output and not images_seen(provider.seen[1])


@chat
async def test_of_too_many_images_the_newest_are_kept(provider):
    many = Status(400, "Too many images provided. This model supports up to 2 images")
    provider.rule = lambda body: json.dumps(body).count("base64,") > 2 and many
    provider.will(Turn("Hello"))
    await provider.model().reply(with_results(*([each] for each in GOOD)))
    assert images_seen(provider.seen[-1]) == [each.data for each in GOOD[1:]]


@chat
async def test_images_that_were_not_the_cause_are_sent_again(provider):
    provider.rule = lambda body: Status(400, "The image service is off.")
    model, request = provider.model(), with_results(GOOD)
    with pytest.raises(ModelError, match="is off"):
        await model.reply(request)
    provider.rule = lambda body: None
    provider.will(Turn("Hello"))
    await model.reply(request)
    assert len(images_seen(provider.seen[-1])) == 3


@only("openai-chat", "openai", "anthropic", "gemini")
async def test_a_wrong_image_type_is_corrected(provider):
    provider.will(Turn("Hello"))
    await provider.model().reply(with_results([replace(GOOD[1], media_type="image/png")]))
    assert provider.seen[0].history[-1] == ("image", f"data:image/jpeg;base64,{GOOD[1].data}")


def mistral(body):
    for call in (call for message in body["messages"] for call in message.get("tool_calls", ())):
        if not re.fullmatch(r"[A-Za-z0-9]{9}", call["id"]):
            return Status(400, f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.")
    if ("tool", "user") in pairwise(message["role"] for message in body["messages"]):
        return Status(400, "Unexpected role 'user' after role 'tool'")
    return None


@chat
async def test_mistral_gets_its_ids_and_its_order_and_loses_nothing(provider):
    provider.rule = mistral
    provider.will(Turn("One"), Turn("Two"))
    model, request = provider.model(), with_results(GOOD[:1], [])
    request = replace(request, messages=[*request.messages, UserMessage("And now?")])
    await model.reply(request)
    await model.reply(request)
    kinds = ["user", "call", "result", "text", "image", "call", "result", "text", "user"]
    assert [entry[0] for entry in provider.seen[-1].history] == kinds
    assert provider.bodies[3:] == [provider.bodies[2]]


def streamed(provider, *deltas):
    *events, end, done = provider.format.events(Turn(calls=CALL, usage=False))
    return Stream([*map(provider.format.chunk, deltas), *events, end, done])


@chat
async def test_openrouters_reasoning_details_are_merged_by_type_and_index(provider):
    text = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    summary = {"type": "reasoning.summary", "index": 0}
    sealed = [{"type": "reasoning.encrypted", "index": 0, "data": data, "id": data} for data in ("AAA", "BBB")]
    pieces = [
        {**text, "text": "Let", "signature": ""},
        {**text, "text": " me see."},
        {**text, "signature": "c2ln"},
        {**text, "index": 1, "text": "More."},
        {**summary, "summary": "In "},
        {**summary, "summary": "short."},
        *sealed,
    ]
    deltas = [{"reasoning": piece.get("text"), "reasoning_details": [piece]} for piece in pieces]
    provider.will(streamed(provider, *deltas), Turn("Done."))
    await provider.model().reply(after(HI, await provider.model().reply(HI, lambda text: None)))
    sent = provider.bodies[1]["messages"][1]
    first = {**text, "text": "Let me see.", "signature": "c2ln"}
    assert sent["reasoning_details"] == [first, pieces[3], {**summary, "summary": "In short."}, *sealed]
    assert "reasoning" not in sent


@chat
async def test_a_refusal_behind_openrouter_is_repaired(provider):
    provider.will(openrouter_error(NOT_FORCED.message), Turn("Hello"))
    assert (await provider.model().reply(FORCED)).text == "Hello"


@chat
@pytest.mark.parametrize(("field", "parts"), [("reasoning", ["Let me", " see."]), ("reasoning_content", [""])])
async def test_reasoning_goes_back_in_its_own_field(provider, field, parts):
    provider.will(streamed(provider, *({field: part} for part in parts)), Turn("Done."))
    await provider.model().reply(after(HI, await provider.model().reply(HI, lambda text: None)))
    sent = provider.bodies[1]["messages"][1]
    assert {name: sent[name] for name in sent if name.startswith("reasoning")} == {field: "".join(parts)}


@chat
async def test_deepseek_gets_an_empty_field_where_a_reply_has_no_reasoning(provider):
    def deepseek(body):
        if any(each["role"] == "assistant" and "reasoning_content" not in each for each in body["messages"]):
            return Status(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
        return None

    provider.rule = deepseek
    provider.will(Turn(calls=CALL, signature="Hm."), Turn("Done."))
    model, request = provider.model(), with_results([])
    await model.reply(after(request, await model.reply(request)))
    assert [entry[1] for entry in provider.seen[-1].history if entry[0] == "signed"] == ["", "Hm."]
    assert len(provider.bodies) == 3


@chat
async def test_a_server_that_refuses_its_own_reasoning_is_soon_sent_none(provider):
    refusal = Status(400, "property 'messages.1.assistant.reasoning_content' is unsupported")
    provider.rule = lambda body: "reasoning_content" in json.dumps(body) and refusal
    provider.will(*(Turn(calls=[(f"c{n}", "add_note", "{}")], signature="Hm.") for n in range(6)))
    model, request = provider.model(), HI
    for _ in range(6):
        request = after(request, await model.reply(request))
    assert len(provider.bodies) == 6 + 2


@pytest.mark.parametrize("address", ["https://api.openai.com/v1", "https://eu.api.openai.com/v1", AZURE])
async def test_openais_own_chat_has_its_token_field_and_its_most_tools(address):
    tools = [ToolSpec(f"t{n}", "", {}) for n in range(129)]
    body = await body_for("openai-chat:m", address, replace(HI, tools=tools[:128]), max_tokens=9)
    assert (body["max_completion_tokens"], "max_tokens" in body) == (9, False)
    with pytest.raises(ConfigError, match=r"at most 128 tools.*offered 129.*tool_search"):
        await body_for("openai-chat:m", address, replace(HI, tools=tools))
    body = await body_for("openai-chat:m", "https://llm.example/v1", replace(HI, tools=tools), max_tokens=9)
    assert (len(body["tools"]), body["max_tokens"]) == (129, 9)


@chat
async def test_a_reasoning_model_behind_a_proxy_gets_max_completion_tokens(provider):
    refusal = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    )
    provider.rule = lambda body: "max_tokens" in body and Status(400, refusal)
    provider.will(Turn("One"), Turn("Two"))
    model = provider.model(options={"max_tokens": 9})
    await model.reply(HI)
    await model.reply(HI)
    assert [body.get("max_completion_tokens") for body in provider.bodies] == [None, 9, 9]


async def test_azure_is_asked_for_encrypted_reasoning_unless_it_stores_it():
    logprobs = "message.output_text.logprobs"
    assert (await body_for("openai:m", AZURE, include=[logprobs]))["include"] == [
        logprobs,
        "reasoning.encrypted_content",
    ]
    assert "include" not in await body_for("openai:m", AZURE, store=True)
    assert "include" not in await body_for("openai:m", "https://api.openai.com/v1")


@only("openai")
async def test_an_azure_model_that_does_not_reason_is_not_asked_again(provider, monkeypatch):
    monkeypatch.setattr("sayso.models.vendors.AZURE_DOMAINS", ("127.0.0.1",))
    provider.rule = lambda body: (
        "include" in body and Status(400, "Encrypted content is not supported with this model.")
    )
    provider.will(Turn("One"), Turn("Two"))
    model = provider.model()
    await model.reply(HI)
    await model.reply(HI)
    assert ["include" in body for body in provider.bodies] == [True, False, False]


@only("openai")
async def test_azure_behind_a_proxy_is_known_by_its_refusal(provider):
    lost = Status(404, "Item with id 'rs_1' not found. Items are not persisted when `store` is set to false.")
    provider.rule = lambda body: any(item.get("encrypted_content", "") is None for item in body["input"]) and lost
    whole = provider.format.whole(Turn(calls=CALL, signature="x"))
    whole["output"][0]["encrypted_content"] = None
    provider.will(web.json_response(whole), Turn("Done."))
    model = provider.model()
    assert (await model.reply(after(HI, await model.reply(HI)))).text == "Done."
    assert provider.bodies[-1]["include"] == ["reasoning.encrypted_content"]


@only("anthropic")
@pytest.mark.parametrize("option", [{"temperature": 0}, {"top_p": 0.5}, {"top_k": 5}])
async def test_sampling_options_go_with_the_version_that_takes_them(provider, option):
    provider.will(Turn("Hello"))
    await provider.model(options=option).reply(HI)
    assert option.items() <= provider.bodies[0].items()
    with pytest.raises(ModelError, match="Extra inputs are not permitted"):
        await provider.model(options=option, headers={"Anthropic-Version": "2026-10-21"}).reply(HI)


@only("gemini")
async def test_geminis_aliases_are_asked_for_on_v1beta(provider):
    provider.will(Turn("One"), Turn("Two"))
    for name in ("m-latest", "m"):
        await provider.model(name, base_url=provider.address.removesuffix("/v1")).reply(HI)
    assert [request.path.split("/")[1] for request in provider.requests] == ["v1beta", "v1"]


@only("ollama")
async def test_ollamas_options_find_their_place(provider):
    provider.will(Turn("Hello"))
    options = {"num_ctx": 8192, "stop": "END", "reasoning_effort": "none", "keep_alive": "1h", "options": {"seed": 1}}
    await provider.model(options=options).reply(HI)
    sent = {"options": {"seed": 1, "num_ctx": 8192, "stop": ["END"]}, "think": False, "keep_alive": "1h"}
    assert {**sent, "truncate": False, "shift": False}.items() <= provider.bodies[0].items()
