"""The stand-ins are held to the vendors' SDKs, so that the other tests mean something."""

import json

import anthropic
import httpx2
import openai
import pytest
from google import genai
from pydantic import TypeAdapter

from tests.models.formats import FORMATS, Turn
from tests.models.provider import HI, only

TURN = Turn("Looking… 🔎", [("c1", "get_order", '{"order": "A1"}')], signature="c2lnbmVk")
USER = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
TYPES = {
    "openai-chat": (openai.types.chat.ChatCompletion, openai.types.chat.ChatCompletionChunk),
    "openai": (openai.types.responses.Response, openai.types.responses.ResponseStreamEvent),
    "anthropic": (anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
    "gemini": (genai.types.GenerateContentResponse, genai.types.GenerateContentResponse),
}


@pytest.mark.parametrize("prefix", TYPES)
def test_replies_validate_as_the_sdks_types(prefix):
    whole, event = map(TypeAdapter, TYPES[prefix])
    for turn in (TURN, Turn("Hello", signature="c2lnbmVk"), Turn("Hel", cut=True)):
        assert whole.validate_json(json.dumps(FORMATS[prefix].whole(turn)))
        for each in FORMATS[prefix].events(turn):
            assert each == "[DONE]" or event.validate_json(json.dumps(each))


@only("openai-chat")
async def test_the_sdk_reads_a_chat_stream(provider):
    provider.will(TURN)
    async with (
        openai.AsyncOpenAI(base_url=provider.address, api_key="k") as client,
        client.chat.completions.stream(model="m", messages=USER) as stream,
    ):
        message = (await stream.get_final_completion()).choices[0].message
    assert (message.content, message.tool_calls[0].function.arguments) == (TURN.text, TURN.calls[0][2])


@only("openai")
async def test_the_sdk_reads_a_responses_stream(provider):
    provider.will(TURN)
    async with (
        openai.AsyncOpenAI(base_url=provider.address, api_key="k") as client,
        client.responses.stream(model="m", input=[{"role": "user", "content": "Hi"}]) as stream,
    ):
        response = await stream.get_final_response()
    assert (response.output_text, response.output[-1].arguments) == (TURN.text, TURN.calls[0][2])


@only("anthropic")
async def test_the_sdk_reads_a_messages_stream_and_sends_our_headers(provider):
    provider.will(TURN, TURN)
    async with (
        anthropic.AsyncAnthropic(base_url=provider.address.removesuffix("/v1"), api_key="k") as client,
        client.messages.stream(model="m", max_tokens=9, messages=USER) as stream,
    ):
        thinking, text, call = (await stream.get_final_message()).content
    assert (thinking.signature, text.text, call.input) == (TURN.signature, TURN.text, {"order": "A1"})
    await provider.model(api_key="k").reply(HI)
    theirs, ours = (
        [each.headers[name] for name in ("anthropic-version", "authorization")] for each in provider.requests
    )
    assert ours == theirs


@only("gemini")
async def test_the_sdk_reads_a_gemini_stream(provider):
    provider.will(TURN)
    async with httpx2.AsyncClient() as http:
        options = {"base_url": provider.address.removesuffix("/v1"), "httpx_async_client": http}
        client = genai.Client(api_key="k", vertexai=False, http_options=options)
        chunks = [chunk async for chunk in await client.aio.models.generate_content_stream(model="m", contents="Hi")]
    parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    assert "".join(part.text or "" for part in parts) == TURN.text
    assert [part.function_call.args for part in parts if part.function_call] == [{"order": "A1"}]


@pytest.mark.parametrize(
    ("prefix", "body"),
    [
        ("openai-chat", {"model": "m", "messages": [{"role": "user", "content": "Hi", "colour": 1}]}),
        ("openai-chat", {"model": "m", "messages": USER, "parallel_tool_calls": None}),
        ("openai", {"model": "m", "input": [{"type": "function_call", "name": "f", "arguments": "{}"}]}),
        ("anthropic", {"model": "m", "messages": USER}),
        ("anthropic", {"model": "m", "max_tokens": 1, "messages": USER, "tool_choice": {"type": "required"}}),
        ("gemini", {"contents": [{"role": "user", "parts": [{"words": "Hi"}]}]}),
    ],
)
def test_a_request_that_departs_from_the_sdks_types_is_refused(prefix, body):
    with pytest.raises((AssertionError, ValueError), match=r"body|Extra inputs"):
        FORMATS[prefix].read(body)
