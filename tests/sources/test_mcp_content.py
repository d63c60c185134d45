"""Content blocks and event streams, which need no server."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.core.errors import OutcomeUnknown, Question
from sayso.core.json import dumps
from sayso.core.threads import block
from sayso.core.values import Image
from sayso.sources.blocks import result_of
from sayso.sources.http_client import StreamPosition, events
from sayso.sources.mcp_questions import in_rounds
from tests.sources.servers.direct import answer_to


def texts(*words):
    return [{"type": "text", "text": word} for word in words]


@pytest.mark.parametrize(
    ("blocks", "structured", "content"),
    [
        (texts('{"a": 1}'), None, '{"a": 1}'),
        (texts("a", "b"), None, "a\nb"),
        ([], None, ""),
        ([], {"a": 1}, {"a": 1}),
        (texts('{\n  "a": 1\n}'), {"a": 1}, {"a": 1}),
        (texts("12"), {"result": "12"}, "12"),
        (texts("12"), {"result": 12}, 12),
        (texts("1", "2"), {"result": [1, 2]}, [1, 2]),
        (texts("line"), {"content": "line"}, "line"),
        (texts("Found it"), {"a": 1}, {"text": "Found it", "structured": {"a": 1}}),
        (texts("Nothing"), {"result": None}, {"text": "Nothing", "structured": {"result": None}}),
    ],
)
def test_what_is_said_twice_is_kept_once_and_nothing_else_is_dropped(blocks, structured, content):
    assert result_of(blocks, structured, failed=False, audit={}).content == content


def test_every_kind_of_block_is_kept():
    audio = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
    link = {"type": "resource_link", "uri": "shop://link", "name": "Link"}
    newer = {"type": "hologram", "depth": 3}
    note = {"type": "resource", "resource": {"uri": "shop://note", "text": "Note"}, "annotations": {"priority": 1}}
    photo = {"type": "resource", "resource": {"uri": "shop://photo", "blob": "BBBB", "mimeType": "image/gif"}}
    result = result_of([audio, link, newer, note, photo], None, failed=False, audit={})
    assert result.content.splitlines() == [
        "[3 bytes of audio/wav, kept in the worklog]",
        dumps(link),
        dumps(newer),
        "Note",
    ]
    assert result.sources == ["shop://link", "shop://note", "shop://photo"]
    assert result.images == [Image("BBBB", "image/gif")]
    start, end = result.audit["blocks"][1].pop("span")
    assert result.content[start:end] == "Note"
    assert result.audit["blocks"][:2] == [audio, {"uri": "shop://note", "annotations": {"priority": 1}}]


@given(st.lists(st.text(), max_size=5), st.integers(1, 40), st.sampled_from(["\n", "\r\n", "\r"]))
def test_events_survive_being_cut_anywhere(values, size, end):
    lines = [[": ping", f"id: {n}", "data: [", f"data: {dumps(value)}]", "", ""] for n, value in enumerate(values)]
    wire = "".join(map(end.join, lines)).encode()

    async def pieces():
        for start in range(0, len(wire), size):
            yield wire[start : start + size]

    async def read():
        response = SimpleNamespace(content=SimpleNamespace(iter_any=pieces))
        return [json.loads(data) async for data in events(response, position)]

    position = StreamPosition()
    assert block(read()) == [[value] for value in values]
    assert position.id == (str(len(values) - 1) if values else "")


async def test_several_questions_are_put_one_by_one_and_answered_together():
    form = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}}
    page = {"mode": "url", "message": "Pay.", "url": "https://shop.example/pay"}
    requests = {key: {"method": "elicitation/create", "params": one} for key, one in (("a", form), ("b", page))}
    replies = [{"resultType": "input_required", "inputRequests": requests, "requestState": "s"}, {"content": []}]
    sent, answer = [], None

    async def send(more):
        sent.append(more)
        return replies.pop(0)

    for words, value in (("Who", {"name": "Ada"}), ("Open https://shop.example/pay", True)):
        with pytest.raises(Question, match=words) as caught:
            await in_rounds(send, answer)
        answer = answer_to(caught.value, value)
    assert await in_rounds(send, answer) == {"content": []}
    answers = {"a": {"action": "accept", "content": {"name": "Ada"}}, "b": {"action": "accept"}}
    assert sent == [{}, {"requestState": "s", "inputResponses": answers}]


async def test_a_request_to_use_the_model_is_not_granted():
    async def send(more):
        return {"resultType": "input_required", "inputRequests": {"a": {"method": "sampling/createMessage"}}}

    with pytest.raises(OutcomeUnknown, match="does not offer"):
        await in_rounds(send, None)
