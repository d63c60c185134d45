"""The one parser of server-sent events."""

import json
from codecs import BOM_UTF8

from hypothesis import given
from hypothesis import strategies as st

from sayso.net.sse import EventStream


@given(st.lists(st.text(), max_size=5), st.integers(1, 40), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans())
def test_events_and_their_ids_survive_any_cut_line_end_and_byte_order_mark(values, size, end, marked):
    lines = [[f"id: {n}", ": ping", "data: [", f"data: {json.dumps(value)}]", "", ""] for n, value in enumerate(values)]
    wire = (BOM_UTF8 if marked else b"") + "".join(map(end.join, lines)).encode()
    stream, found = EventStream(), []
    for start in range(0, len(wire), size):
        found += map(json.loads, stream.feed(wire[start : start + size]))
        assert stream.last_id == (str(len(found) - 1) if found else "")
    assert found == [[value] for value in values]


def test_a_stream_is_resumed_after_its_last_whole_event():
    stream = EventStream("6")
    assert stream.feed(b"retry: 250\nretry: soon\ndata: a\n\nid: 7\ndata: cut o") == [b"a"]
    assert (stream.last_id, stream.retry) == ("6", 0.25)
