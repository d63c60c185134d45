"""Replies that are no answer, errors that have a remedy, and thoughts in the text."""

import json
import random
from dataclasses import replace

import pytest
from aiohttp import web

from sayso.core.errors import ContextTooLong, ModelError, ModelUnavailable
from sayso.core.messages import Reply, Request, ToolCall, ToolMessage, UserMessage
from sayso.models import failures
from sayso.models.chat_reader import ChatReader
from sayso.models.thoughts import ThoughtFilter, split_thoughts
from tests.models.formats import Turn
from tests.models.provider import HI, TOOLS, Status, Stream, only, openrouter_error
from tests.models.test_assembly import cut

CALL = [("c1", "get_order", '{"order": "A1"}')]
GROQ = {"code": "tool_use_failed", "failed_generation": "<function=get_order>"}


@pytest.mark.parametrize(
    ("provider", "turn"),
    [
        ("openai-chat", Turn(reason="tool_calls")),
        ("openai-chat", Turn("Looking.", reason="malformed_function_call")),
        ("openai-chat", Turn(reason="function_call_filter: MALFORMED_FUNCTION_CALL")),
        ("openai-chat", Status(400, "Failed to call a function.", fields=GROQ)),
        ("openai-chat", Stream([{"error": {"message": "Failed to call a function.", **GROQ}}])),
        ("anthropic", Turn("Looking.", reason="tool_use")),
        ("anthropic", Turn(calls=CALL, reason="schema_enforcement_failed")),
        ("gemini", Turn(calls=CALL, reason="MALFORMED_FUNCTION_CALL")),
        ("gemini", Turn(reason="UNEXPECTED_TOOL_CALL")),
        ("ollama", Status(500, "error parsing tool call: raw='{', err=unexpected end of JSON input")),
    ],
    indirect=["provider"],
)
async def test_a_botched_call_gives_a_malformed_reply_without_calls(provider, on_text, turn):
    provider.will(turn)
    reply = await provider.model().reply(replace(HI, tools=TOOLS), on_text)
    assert reply.malformed and reply.cut_off and not reply.calls
    assert len(provider.requests) == 1


@pytest.mark.parametrize("choices", [[], [{"message": None, "finish_reason": "stop"}]])
def test_a_chat_reply_without_a_message_is_empty_and_no_wrong_address(choices):
    reader = ChatReader(None, 1000)
    reader.feed_body(json.dumps({"choices": choices}).encode())
    assert (reader.reply().text, reader.reply().calls) == ("", ())


@pytest.mark.parametrize("text", ["", " ", '{"code": 7}', "No such order."])
async def test_a_failed_result_differs_from_a_successful_one(provider, text):
    provider.will(Turn("One"), Turn("Two"))
    for failed in (False, True):
        turn = [Reply(calls=(ToolCall("c1", "get_order", "{}"),)), ToolMessage("c1", "get_order", text, failed)]
        await provider.model().reply(Request(messages=[*HI.messages, *turn]))
    good, bad = (json.dumps(body).lower() for body in provider.bodies)
    assert "error" in bad and "error" not in good
    for seen in provider.seen:
        assert seen.history[-1][2].strip() and text.strip() in seen.history[-1][2]


TOO_LONG = [
    ("This model's maximum context length is 8192 tokens. However, your messages resulted in 8545 tokens.", 8192, 8545),
    ("This endpoint's maximum context length is 4096 tokens. However, you requested about 5000 tokens", 4096, 5000),
    ("This model's maximum context length is 4096 tokens. However, your request has 4500 input tokens.", 4096, 4500),
    ("Input tokens exceed the configured limit of 272,000 tokens. Your messages resulted in 300,100", 272000, 300100),
    ("Your input exceeds the context window of this model. Please adjust your input and try again.", None, None),
    ("prompt is too long: 213462 tokens > 200000 maximum", 200000, 213462),
    ("input length and `max_tokens` exceed context limit: 190000 + 16384 > 200000", 200000, 206384),
    ("The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).", 1048575, 1196265),
    ("This model's maximum prompt length is 131072 but the request contains 537812 tokens.", 131072, 537812),
    ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32768, 40000),
    ("request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it", 4096, 5000),
    ("Please reduce the length of the messages or completion. Current length is 9000 while limit is 8192", 8192, 9000),
    ("Request too large for model `m` on tokens per minute (TPM): Limit 6000, Requested 12000", 6000, 12000),
    ("the input length exceeds the context length", None, None),
    ("The context overflows. However, the model is loaded with context length of only 4096 tokens", 4096, None),
    ("max_tokens must be at least 1, got -312.", None, None),
    ("Input is too long for requested model.", None, None),
    ("Request payload size exceeds the limit: 20971520 bytes.", None, None),
]


@pytest.mark.parametrize(("message", "limit", "used"), TOO_LONG)
def test_each_way_to_say_too_long(message, limit, used):
    body = json.dumps({"error": {"message": message}}).encode()
    for failure in (failures.failure_of_status(400, {}, body), failures.failure_in_reply({"message": message})):
        error = failure.as_error("")
        assert (type(error), error.limit, error.used) == (ContextTooLong, limit, used)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (429, "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000."),
        (429, "Too many tokens, please wait before trying again."),
        (400, "Invalid 'tools': array too long. Expected an array with maximum length 128"),
        (400, "max_tokens: 99999 > 64000, which is the maximum allowed number of output tokens"),
        (500, "context deadline exceeded"),
    ],
)
def test_errors_that_a_shorter_history_would_not_mend(status, message):
    assert failures.failure_of_status(status, {}, message.encode()).overflow is None


async def test_too_long_is_not_retried(provider, on_text):
    provider.will(Status(500, TOO_LONG[5][0]), web.Response(status=413, text="<h1>413</h1>"))
    for limit in (200000, None):
        with pytest.raises(ContextTooLong, match=f"^{provider.prefix}:m at ") as caught:
            await provider.model().reply(HI, on_text)
        assert caught.value.limit == limit


@only("anthropic")
async def test_a_reply_that_fills_the_context_is_too_long(provider, on_text):
    provider.will(Turn("Well", reason="model_context_window_exceeded"))
    with pytest.raises(ContextTooLong) as caught:
        await provider.model().reply(HI, on_text)
    assert caught.value.limit == 37


@only("ollama")
@pytest.mark.parametrize(("context", "total", "full"), [(3000, 3000, True), (8192, 4096, False), (None, 4096, False)])
async def test_ollama_is_asked_whether_its_context_was_full(provider, context, total, full):
    provider.loaded = [
        {"name": "other:latest", "context_length": total},
        {"name": "m:latest", "context_length": context},
    ]
    cut_off = provider.format.whole(Turn("Well", cut=True))
    provider.will(web.json_response({**cut_off, "prompt_eval_count": total - 7, "eval_count": 7}))
    if full:
        with pytest.raises(ContextTooLong) as caught:
            await provider.model().reply(HI)
        assert caught.value.limit == context
    else:
        assert (await provider.model().reply(HI)).cut_off


@only("openai-chat")
async def test_openrouter_is_read_for_the_providers_own_error(provider):
    provider.will(openrouter_error("No credit left."), openrouter_error(TOO_LONG[5][0]))
    with pytest.raises(ModelError, match=r"answered 400: No credit left\.$"):
        await provider.model().reply(HI)
    with pytest.raises(ContextTooLong):
        await provider.model().reply(HI)


async def test_a_failure_that_may_pass_says_so(provider):
    provider.will(*[Status(529)] * failures.ATTEMPTS, Status(429, headers={"Retry-After": "600"}))
    provider.will(Stream(provider.format.events(Turn("word " * 20))[:10]), Status(401))
    found = []
    for _ in range(4):
        with pytest.raises(ModelError) as caught:
            await provider.model().reply(HI, lambda text: None)
        found.append(caught.value)
    assert [type(error) for error in found] == [*[ModelUnavailable] * 3, ModelError]
    assert [error.retry_after for error in found[:2]] == [None, 600]


@only("openai-chat")
async def test_a_reply_that_fills_vllms_context_is_too_long_and_one_at_its_token_limit_is_not(provider, on_text):
    provider.will(*[Turn("Well", reason="length")] * 3)
    assert (await provider.model().reply(HI, on_text)).cut_off
    provider.loaded = [{"id": "other", "max_model_len": 37}, {"id": "m", "max_model_len": 4096}]
    assert (await provider.model().reply(HI, on_text)).cut_off
    with pytest.raises(ContextTooLong):
        await provider.model("other").reply(HI, on_text)


async def test_thoughts_are_neither_the_answer_nor_streamed(provider):
    provider.will(Turn("\n<think>\nAn outage.\n</think>\n\nIt is <think>down."))
    chunks = []
    reply = await provider.model().reply(HI, chunks.append)
    assert reply.text == "".join(chunks) == "It is <think>down."


@only("openai-chat")
async def test_thoughts_go_back_as_they_came(provider, on_text):
    provider.will(Turn("<think>Hm.</think>\n\nHello"), Turn("Bye"))
    reply = await provider.model().reply(HI, on_text)
    await provider.model().reply(Request(messages=[*HI.messages, reply, UserMessage("Bye")]))
    assert (reply.text, provider.seen[1].history[1]) == ("Hello", ("text", "<think>Hm.</think>\n\nHello"))


THOUGHTS = [
    ("<think>a</think>b", "b"),
    (" <think></think>\n<think>a < b</think>\n\n  b c ", "b c "),
    ("<think>never closed", ""),
    ("<thin", "<thin"),
    ("<thinking>a</thinking><think>b</think>c", "c"),
    ("  <b>bold</b>", "  <b>bold</b>"),
    ("Use <think> and </think> tags.", "Use <think> and </think> tags."),
    ("Split it at `a</think>b`.", "Split it at `a</think>b`."),
    ('{"text": "a</think>b"}', '{"text": "a</think>b"}'),
    ('{"tag": "</think>"}', '{"tag": "</think>"}'),
    ("```\n</think>\n```", "```\n</think>\n```"),
]


@pytest.mark.parametrize("tag", ["think>", "thinking>"])
@pytest.mark.parametrize(("text", "answer"), THOUGHTS)
def test_thoughts_are_found_wherever_the_text_is_cut(text, answer, tag):
    text, answer = text.replace("think>", tag), answer.replace("think>", tag)
    assert split_thoughts(text)[1] == answer
    for seed in range(50):
        thoughts = ThoughtFilter()
        assert "".join(map(thoughts.feed, cut(random.Random(seed), text, 12))) + thoughts.flush() == answer
        assert thoughts.thoughts + answer == text


@pytest.mark.parametrize("tag", ["\n</think>\n\n", "</think>"])
async def test_thoughts_whose_opening_tag_was_in_the_prompt(provider, on_text, tag):
    provider.will(Turn(f"An outage.{tag}It is down."))
    assert (await provider.model().reply(HI, on_text)).text == "It is down."


async def test_a_reply_names_its_model_and_id(provider, on_text):
    provider.will(Turn("Hello"))
    reply = await provider.model().reply(HI, on_text)
    ids = {"openai-chat": "c1", "openai": "r1", "anthropic": "msg_1", "gemini": "g1", "ollama": None}
    assert (reply.model, reply.response_id) == ("m", ids[provider.prefix])
