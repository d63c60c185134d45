"""Reading streams: any chunk boundaries, and the odd ways in which servers spell calls."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.core.messages import ToolCall
from sayso.models import open_model
from sayso.models.failures import RequestFailure
from sayso.models.lines import LineStream
from sayso.net.sse import EventStream
from tests.models.formats import FORMATS, Turn, framed, sse

PREFIXES = ["openai-chat", "openai", "anthropic", "gemini", "ollama"]
texts = st.text('aé世😀\u2028\x85\r\n "\\:{}', max_size=25)
calls = st.lists(st.dictionaries(texts, texts | st.integers(), max_size=2), max_size=3).map(
    lambda each: [(f"c{n}", f"tool{n}", json.dumps(value, ensure_ascii=False)) for n, value in enumerate(each)]
)
turns = st.builds(Turn, texts, calls, st.sampled_from([None, "c2lnbmVk"]))


def read(prefix, chunks, max_bytes=1 << 20):
    said, stream = [], LineStream() if prefix == "ollama" else EventStream()
    reader = open_model(f"{prefix}:m").reader(said.append, max_bytes)
    for chunk in [*chunks, b"\n\n"]:
        reader.feed_events(stream.feed(chunk), stream.held)
    return reader.reply(), "".join(said)


@pytest.mark.parametrize("prefix", PREFIXES)
@settings(max_examples=60)
@given(turn=turns, newline=st.sampled_from([b"\n", b"\r\n", b"\r"]), data=st.data())
def test_chunk_boundaries_do_not_matter(prefix, turn, newline, data):
    events = framed(prefix, FORMATS[prefix].events(turn))
    raw = b"\r\n".join(events) if prefix == "ollama" else b": keep-alive\n\n".join(events).replace(b"\n", newline)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(raw)), max_size=40)))
    reply, said = read(prefix, [raw[start:end] for start, end in pairwise([0, *cuts, len(raw)])])
    assert reply.text == said == turn.text
    assert [(call.id, json.loads(call.arguments)) for call in reply.calls] == [
        (i, json.loads(a)) for i, _, a in turn.calls
    ]
    assert reply == read(prefix, events)[0]


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_byte_at_a_time(prefix):
    events = framed(prefix, FORMATS[prefix].events(Turn("é世😀", [("c1", "tool", '{"a": "😀"}')], "c2ln")))
    raw = (b"" if prefix == "ollama" else b"\xef\xbb\xbf") + b"".join(events).replace(b"\n", b"\r\n")
    assert read(prefix, [raw[at : at + 1] for at in range(len(raw))]) == read(prefix, events)


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_stream_that_ends_at_any_byte_gives_all_calls_or_fails(prefix):
    raw = b"".join(
        framed(prefix, FORMATS[prefix].events(Turn(calls=[("c1", "pay", '{"a":1}'), ("c2", "pay", '{"a":2}')])))
    )
    outcomes = set()
    for end in range(len(raw) + 1):
        try:
            outcomes.add(read(prefix, [raw[:end]])[0].calls)
        except RequestFailure:
            outcomes.add(None)
    assert outcomes == {None, (ToolCall("c1", "pay", '{"a":1}'), ToolCall("c2", "pay", '{"a":2}'))}


def test_data_over_several_lines():
    assert EventStream().feed(b"id: 1\ndata:[1,\ndata: 2]\nretry: 5\n\ndata:\n\n") == [b"[1,\n2]"]


def test_an_endless_line_is_refused():
    with pytest.raises(RequestFailure, match="more than 1,000 bytes"):
        read("openai-chat", [b"data: ", *[b"x" * 100] * 11], max_bytes=1000)


def delta(arguments=None, name=None, **call):
    return FORMATS["openai-chat"].chunk({"tool_calls": [{**call, "function": {"name": name, "arguments": arguments}}]})


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        pytest.param(
            [delta('{"a"', "f", index=0, id="x"), delta(":1}", index=0), delta("{}", "g", index=0, id="y")],
            [("x", "f", '{"a":1}'), ("y", "g", "{}")],
            id="one index, two ids",
        ),
        pytest.param(
            [
                delta('{"a":', "f", index=0, id="x"),
                delta('{"b":2}', "f", index=0, id="y"),
                delta("1}", index=0, id="x"),
            ],
            [("x", "f", '{"a":1}'), ("y", "f", '{"b":2}')],
            id="one index, interleaved",
        ),
        pytest.param(
            [
                delta("{", "f", index=9, id="x"),
                delta("{", "g", index=2, id="y"),
                delta("}", index=9),
                delta("}", index=2),
            ],
            [("x", "f", "{}"), ("y", "g", "{}")],
            id="an index is a key",
        ),
        pytest.param(
            [delta('{"a":1}', "f"), delta('{"a":2}', "f")],
            [("", "f", '{"a":1}'), ("", "f", '{"a":2}')],
            id="no index and no id",
        ),
        pytest.param(
            [delta("", "f", index=0, id=""), delta("", "g", index=0, id="")],
            [("", "f", "{}"), ("", "g", "{}")],
            id="blank ids and no arguments",
        ),
        pytest.param(
            [delta("{", "f", index=0, id="x"), delta("}", "f", index=0), delta("", "f", index=0)],
            [("x", "f", "{}")],
            id="a repeated name",
        ),
        pytest.param(
            [delta("", "get_", index=0, id="x"), delta("{}", "it", index=0)], [("x", "get_it", "{}")], id="a split name"
        ),
        pytest.param([delta("{", "f", index=0), delta("}", index=0, id="x")], [("x", "f", "{}")], id="a late id"),
        pytest.param([delta({"a": 1}, "f", index=0, id="x")], [("x", "f", '{"a":1}')], id="an object"),
        pytest.param([delta("{a: b}", "f", index=0, id="x")], [("x", "f", "{a: b}")], id="not JSON"),
        pytest.param([delta("{}", "f", index=0, id="x")] * 2, [("x", "f", "{}")], id="sent twice is not run twice"),
    ],
)
def test_chat_deltas(deltas, expected):
    reply, _ = read("openai-chat", sse([*deltas, FORMATS["openai-chat"].chunk({}, "tool_calls")]))
    assert reply.calls == tuple(ToolCall(*call) for call in expected)


@pytest.mark.parametrize("arguments", ["", '{"order": "A1",'])
def test_done_without_a_reason_needs_whole_calls(arguments):
    assert read("openai-chat", sse([delta("{}", "f", id="x"), "[DONE]"]))[0].calls
    with pytest.raises(RequestFailure, match="ended early"):
        read("openai-chat", sse([delta(arguments, "f", id="x"), "[DONE]"]))


@pytest.mark.parametrize(
    ("prefix", "event", "why"),
    [
        ("openai-chat", {"choices": [{"finish_reason": "content_filter"}]}, "filter"),
        ("openai-chat", {"choices": [{"delta": {"refusal": "No."}, "finish_reason": "stop"}]}, "refused"),
        (
            "openai",
            {"type": "response.incomplete", "response": {"incomplete_details": {"reason": "steered"}}},
            "steered",
        ),
        ("anthropic", {"type": "message_delta", "delta": {"stop_reason": "refusal"}}, "refused"),
        ("anthropic", {"type": "message_delta", "delta": {"stop_reason": "schema_enforcement_failed"}}, "schema"),
        ("gemini", {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "MALFORMED_FUNCTION_CALL"),
        ("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}, "SAFETY"),
    ],
)
def test_other_reasons_for_a_cut_off(prefix, event, why):
    assert why in read(prefix, sse([event]))[0].cut_off


def test_a_failed_response_is_quoted():
    with pytest.raises(RequestFailure, match="Bad luck"):
        read("openai", sse([{"type": "response.failed", "response": {"error": {"message": "Bad luck"}}}]))
