"""A call is put together rightly, or nothing of its turn is passed on."""

import copy
import json
import random
from collections import Counter
from itertools import count, pairwise

import pytest

from sayso.models.failures import RequestFailure
from tests.models.formats import FORMATS, Turn, framed, sse
from tests.models.test_streams import PREFIXES, delta, read

WHOLE = '{"days": 30}'
CHAT = FORMATS["openai-chat"]


def piece(index, call_id, name, arguments):
    return delta(arguments, name, index=index, id=call_id)


def chat(*pieces):
    return read("openai-chat", sse([*(piece(*each) for each in pieces), CHAT.chunk({}, "tool_calls")]))[0]


def calls_of(reply):
    return [(call.name, json.loads(call.arguments or "{}")) for call in reply.calls]


ONE_CALL = {
    "a new id on each piece": [(0, "a", "f", ""), (0, "b", None, WHOLE[:5]), (0, "c", None, WHOLE[5:])],
    "and the name": [(0, "a", "f", ""), (0, "b", "f", WHOLE[:5]), (0, "c", "f", WHOLE[5:])],
    "a new index on each piece": [(0, "a", "f", ""), (1, None, None, WHOLE[:5]), (2, None, None, WHOLE[5:])],
    "and the id and the name": [(0, "a", "f", ""), (1, "a", "f", WHOLE[:5]), (2, "a", "f", WHOLE[5:])],
    "both are new": [(0, "a", "f", ""), (1, "b", None, WHOLE[:5]), (2, "c", None, WHOLE[5:])],
    "both are new, and a copy last": [(0, "a", "f", WHOLE[:5]), (1, "b", None, WHOLE[5:]), (2, "c", "f", WHOLE)],
    "both are new, and {} first": [(0, "a", "f", "{}"), (1, "b", "f", WHOLE[:5]), (2, "c", None, WHOLE[5:])],
    "both are new after a piece without arguments": [(0, "a", "f", ""), (1, "b", "f", WHOLE)],
    "at two indexes": [(0, "a", "f", WHOLE), (1, "a", "f", WHOLE)],
    "at two indexes, first empty": [(0, "a", "f", ""), (1, "a", "f", ""), (1, None, None, WHOLE)],
    "at two indexes, without an id": [(0, "a", "f", "{}"), (1, None, "f", WHOLE)],
    "{} first": [(0, "a", "f", "{}"), (0, None, None, WHOLE)],
    "{} first, with the name": [(0, "a", "f", "{}"), (0, None, "f", WHOLE[:5]), (0, None, "f", WHOLE[5:])],
    "{} last": [(0, "a", "f", WHOLE), (0, None, None, "{}")],
    "a copy last": [(0, "a", "f", WHOLE[:5]), (0, "a", None, WHOLE[5:]), (0, "a", "f", WHOLE)],
    "a copy spelled otherwise": [(0, "a", "f", WHOLE), (0, None, None, ' {"days":30}\n')],
    "a copy with a new id": [(0, "a", "f", WHOLE), (0, "b", "f", WHOLE)],
    "the name last": [(0, "a", None, WHOLE), (0, None, "f", "")],
}
NO_CALL = {
    "no name": [(0, "a", None, WHOLE)],
    "two sets of arguments": [(0, "a", "g", "{}"), (1, "b", "f", WHOLE), (1, None, None, '{"days": 1}')],
    "two calls could own it": [(0, "a", "f", ""), (1, "b", "g", ""), (2, None, None, WHOLE)],
    "one's id and another's index": [(0, "a", "f", ""), (1, "b", "g", ""), (1, "a", None, WHOLE)],
    "its first piece is lost": [(0, "a", "g", "{}"), (1, None, None, WHOLE)],
    "all is new on each piece": [(0, "a", "f", ""), (1, "b", "f", WHOLE[:5]), (2, "c", "f", WHOLE[5:])],
    "one of two is not JSON": [(0, "a", "f", WHOLE), (1, "b", "g", "{days: 1}")],
}


@pytest.mark.parametrize("case", ONE_CALL)
def test_one_call_however_it_is_spelled(case):
    reply = chat(*ONE_CALL[case])
    assert (calls_of(reply), reply.cut_off) == ([("f", {"days": 30})], None)
    assert reply.calls[0].id


@pytest.mark.parametrize("case", NO_CALL)
def test_a_piece_without_a_sure_place_stops_the_whole_reply(case):
    reply = chat(*NO_CALL[case])
    assert reply.malformed and not reply.calls and "could not be put together" in reply.cut_off


def test_equal_calls_with_their_own_ids_and_indexes_are_two():
    assert len(chat((0, "a", "f", WHOLE), (1, "b", "f", WHOLE)).calls) == 2


def test_the_signature_of_a_placeholder_stays_with_its_call():
    signed = delta("", "f", index=0, id="a", extra_content={"google": {"thought_signature": "s"}})
    reply, _ = read("openai-chat", sse([signed, piece(1, "a", "f", WHOLE), CHAT.chunk({}, "tool_calls")]))
    assert reply.opaque["parts"] == [
        {"kind": "call", "fields": {"extra_content": {"google": {"thought_signature": "s"}}}}
    ]


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("first", [WHOLE, "{}"])
def test_a_call_that_comes_twice_under_one_id_is_one_in_every_format(prefix, first):
    turn = Turn(calls=[("a", "f", first), ("a", "f", WHOLE)])
    assert calls_of(read(prefix, framed(prefix, FORMATS[prefix].events(turn)))[0]) == [("f", {"days": 30})]


def responses_events():
    return FORMATS["openai"].events(Turn(calls=[("a", "f", WHOLE)], signature="c2ln"))


def test_responses_arguments_that_only_the_deltas_hold():
    events = responses_events()
    events[-2]["item"]["arguments"] = ""
    events = [{**event, "item_id": f"new{n}"} for n, event in enumerate(events)]
    assert calls_of(read("openai", sse(events))[0]) == [("f", {"days": 30})]


def test_responses_arguments_that_belong_to_no_item():
    events = responses_events()
    events[-2]["item"]["arguments"] = ""
    moved = [{**event, "output_index": 7} if "delta" in event else event for event in events]
    assert read("openai", sse(moved))[0].malformed


def test_responses_items_that_only_the_last_event_holds_are_read_once():
    events = copy.deepcopy([event for event in responses_events() if event.get("output_index") != 0])
    events[-1]["response"]["output"][1] = {**events[-2]["item"], "id": "other", "call_id": "other"}
    reply, _ = read("openai", sse(events))
    assert calls_of(reply) == [("f", {"days": 30})] and "c2ln" in json.dumps(reply.opaque)


def test_a_responses_call_that_is_begun_and_never_finished():
    events = FORMATS["openai"].events(Turn(calls=[("a", "f", WHOLE), ("b", "g", "")]))
    events[-1]["response"]["output"] = []
    assert read("openai", sse([*events[:-2], events[-1]]))[0].malformed


def test_anthropic_arguments_in_a_block_that_is_no_call():
    events = FORMATS["anthropic"].events(Turn("Hi", [("a", "f", WHOLE)]))
    moved = [{**event, "index": 0} if event["type"] == "content_block_delta" else event for event in events]
    assert read("anthropic", sse(moved))[0].malformed


def anthropic_blocks(*blocks):
    """Each block is its index, its id and the pieces of its arguments."""
    events = []
    for index, call_id, *pieces in blocks:
        block = {"type": "tool_use", "id": call_id, "name": "f", "input": {}}
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        deltas = [{"type": "input_json_delta", "partial_json": each} for each in pieces]
        events += [{"type": "content_block_delta", "index": index, "delta": each} for each in deltas]
    return read("anthropic", sse([*events, {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}]))[0]


def responses_items(done, listed=()):
    def item(call_id, arguments):
        return {"type": "function_call", "call_id": call_id, "name": "f", "arguments": arguments}

    events = [{"type": "response.output_item.done", "item": item(*each)} for each in done]
    end = {"type": "response.completed", "response": {"output": [item(*each) for each in listed]}}
    return read("openai", sse([*events, end]))[0]


def gemini_calls(*calls):
    parts = [{"functionCall": {"name": "f", **call}} for call in calls]
    return read("gemini", sse([{"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}]))[0]


def chat_with_summary():
    end = CHAT.chunk({}, "tool_calls")
    end["choices"][0]["message"] = piece(0, "a", "f", WHOLE)["choices"][0]["delta"]
    return read("openai-chat", sse([piece(0, "a", "f", ""), end]))[0]


@pytest.mark.parametrize(
    "reply",
    [
        lambda: anthropic_blocks((0, "a"), (0, "b", WHOLE)),
        lambda: anthropic_blocks((0, "a"), (1, "b", WHOLE)),
        lambda: responses_items([("a", ""), ("b", WHOLE)]),
        lambda: responses_items([("a", "")], listed=[("a", WHOLE)]),
        lambda: gemini_calls({}, {"args": {"days": 30}}),
        chat_with_summary,
    ],
)
def test_a_call_that_is_announced_before_its_arguments_never_runs_without_them(reply):
    assert calls_of(reply()) == [("f", {"days": 30})]


@pytest.mark.parametrize(
    "reply",
    [
        lambda: anthropic_blocks((0, "a", ""), (1, "b", WHOLE)),
        lambda: responses_items([("a", "{}"), ("b", WHOLE)], listed=[("a", "{}"), ("b", WHOLE)]),
        lambda: gemini_calls({"args": {}}, {"args": {"days": 30}}),
        lambda: gemini_calls({"args": {"days": 30}}, {}),
        lambda: gemini_calls({"args": {"days": 30}}, {"args": {"days": 30, "dry_run": True}}),
        lambda: chat((0, "a", "f", "{}"), (1, "b", "g", "{}"), (2, "c", "f", WHOLE)),
        lambda: chat((0, "a", "f", WHOLE), (1, "b", "f", "")),
        lambda: chat((0, None, "f", '{"days": 3}'), (1, None, "f", WHOLE)),
        lambda: chat((0, "a", "f", '{"to": ["An"]}'), (0, "b", "f", '{"to": ["Ann", "Bo"]}')),
        lambda: chat(*[(n % 2, None, "f", json.dumps({"n": n % 2, "s": "ab"[: 1 + n // 2]})) for n in range(4)]),
    ],
)
def test_nothing_runs_if_a_call_may_be_only_the_start_of_another(reply):
    found = reply()
    assert found.malformed and not found.calls and "separate replies" in found.cut_off


@pytest.mark.parametrize(
    "pieces",
    [
        [(0, "a", "f", "{}")],
        [(0, "a", "f", ""), (1, "b", "g", WHOLE)],
        [(0, "a", "f", WHOLE), (1, "b", "f", '{"days": 30, "dry_run": true}')],
        [(0, None, "f", json.dumps({"page": page})) for page in range(1, 13)],
    ],
)
def test_calls_that_are_plainly_meant_all_stay(pieces):
    assert calls_of(chat(*pieces)) == [(name, json.loads(text or "{}")) for _, _, name, text in pieces]


def test_gemini_arguments_in_pieces_are_not_taken_for_none():
    reply = gemini_calls({"partialArgs": [{"jsonPath": "$.days", "numberValue": 30}]})
    assert reply.malformed and not reply.calls


def random_calls(rng):
    """Up to three different calls, whose arguments are hard to cut."""
    values = [1, 30, "}{", '"', "\\", "é😀", {}, {"n": {}}, [{"n": 1}, {}], None]
    arguments = [{"n": n, rng.choice("abn{"): rng.choice(values), "at": n} for n in range(rng.randint(1, 3))]
    return [(f"c{n}", rng.choice("fg"), json.dumps(each, ensure_ascii=False)) for n, each in enumerate(arguments)]


def cut(rng, text, most):
    ends = sorted(rng.sample(range(1, len(text)), min(rng.randint(0, most), len(text) - 1)))
    return [text[start:end] for start, end in pairwise([0, *ends, len(text)])]


def odd_chat_events(rng, calls):
    """The calls as a server with a random mix of the known habits streams them."""
    ids, indexes = rng.choice(["first", "all", "new", "none"]), rng.choice(["own", "own", "zero", "new", "none"])
    names, placeholder, summary, twice = (rng.random() < 0.3 for _ in range(4))
    if ids == indexes == "new" or (ids, indexes) == ("new", "none"):
        names = twice = False  # by the protocol, such pieces are calls of their own
    serial, rows = count(10), []
    for n, (call_id, name, arguments) in enumerate(calls):
        texts = [*(["{}"] if placeholder else rng.choice([[], [""]])), *cut(rng, arguments, 5)]
        texts += [arguments] if summary else []
        row = []
        for at, text in enumerate(texts):
            index = {"own": n, "zero": 0, "new": next(serial), "none": None}[indexes]
            label = {"first": None if at else call_id, "all": call_id, "new": f"x{next(serial)}", "none": None}[ids]
            row.append(piece(index, label, name if names or not at else None, text))
        if twice and ids != "new":
            row.append(piece(next(serial), None if ids == "none" else call_id, name, arguments))
        rows.append(row)
    interleaved = (indexes == "own" or ids == "all") and rng.random() < 0.3
    events = []
    while rows := [row for row in rows if row]:
        events.append((rng.choice(rows) if interleaved else rows[0]).pop(0))
    return [*events, CHAT.chunk({}, "tool_calls"), "[DONE]"]


def damaged(rng, frames):
    """The stream's bytes after one accident, or none."""
    frames, at = list(frames), rng.randrange(len(frames))
    accident = rng.choice(["none", "none", "ends", "torn event", "noise", "whole stream twice", "head twice"])
    if accident == "ends":
        frames[at:] = [frames[at][: rng.randrange(len(frames[at]))]]
    elif accident == "torn event":
        frames[at] = frames[at].rstrip()[: -rng.randint(1, 5)] + b"\n\n"
    elif accident == "noise":
        frames[at] = frames[at].rstrip() + rng.choice([b"\xff", b"}", b'{"a":1}']) + b"\n\n"
    elif accident == "whole stream twice":
        frames = [*frames[:-2], *frames]
    elif accident == "head twice":
        frames = [*frames[:at], *frames]
    return accident, b"".join(frames)


def is_json(text):
    try:
        return isinstance(json.loads(text or "{}"), dict)
    except ValueError:
        return False


@pytest.mark.parametrize("prefix", PREFIXES)
def test_no_cut_or_garbled_stream_gives_a_wrong_call(prefix):
    outcomes = Counter()
    for seed in range(4000 if prefix == "openai-chat" else 400):
        rng = random.Random(seed)
        calls = random_calls(rng)
        events = odd_chat_events(rng, calls) if prefix == "openai-chat" else FORMATS[prefix].events(Turn("", calls))
        accident, raw = damaged(rng, framed(prefix, events))
        try:
            reply, _ = read(prefix, cut(rng, raw, 8) if raw else [])
        except RequestFailure:
            outcomes["refused", accident == "none"] += 1
            continue
        if reply.cut_off or not any(is_json(call.arguments) for call in reply.calls):  # nothing would run
            outcomes["refused", accident == "none"] += 1
            continue
        wanted = [(name, json.loads(arguments)) for _, name, arguments in calls]
        assert sorted(calls_of(reply), key=str) == sorted(wanted, key=str), (seed, accident)
        outcomes["right", accident == "none"] += 1
    assert outcomes["right", True] > 5 * outcomes["refused", True] and outcomes["refused", False], outcomes


@pytest.mark.parametrize("prefix", PREFIXES)
def test_no_early_form_of_a_call_runs_beside_it(prefix):
    for seed in range(300):
        rng = random.Random(seed)
        calls, at = random_calls(rng), rng.randint(0, 3)
        calls.insert(at, ("other", "h", "{}"))
        assert len(read(prefix, framed(prefix, FORMATS[prefix].events(Turn("", calls))))[0].calls) == len(calls)

        _, name, arguments = call = rng.choice([each for each in calls if each[1] != "h"])
        if prefix == "openai-chat" and rng.random() < 0.5:
            items = list(json.loads(arguments).items())
            early = [("", name, json.dumps(dict(items[:length]))) for length in range(1, len(items))]
            calls[calls.index(call) : calls.index(call)] = early
            indexes = rng.choice([range(len(calls)), [0] * len(calls), [None] * len(calls)])
            reply = chat(*[(index, None, *each[1:]) for index, each in zip(indexes, calls, strict=True)])
        else:
            calls.insert(rng.randint(0, len(calls)), ("empty", name, "{}"))
            reply, _ = read(prefix, framed(prefix, FORMATS[prefix].events(Turn("", calls))))
        assert reply.malformed and not reply.calls, seed
