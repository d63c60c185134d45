import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import Call
from sayso.core.status import CallStatus
from sayso.research.grounding import Evidence, Ungrounded
from tests.research.kit import BAD, GOOD, HITS


def returned(content, sources=(BAD,), id="first", status=CallStatus.OK, **arguments):
    given = {"id": id, "run_id": "", "tool": "t", "requested_at": datetime.now(UTC)}
    return Call(arguments=arguments, status=status, content=content, sources=list(sources), **given)


def behind(*calls, url=BAD, quote=None):
    try:
        return Evidence(calls).supporting_call(url, quote)
    except Ungrounded:
        return None


SEARCH = returned(HITS, [GOOD, BAD])


@pytest.mark.parametrize(
    "url",
    [
        "",
        "https://news.example",
        BAD[:-1],
        BAD + "/",
        BAD + "?page=2",
        BAD + ".evil.example",
        BAD.replace("https", "http"),
        BAD.replace("bad", "BAD"),
        BAD.replace("news", "n\u0435ws"),
    ],
)
def test_a_url_that_only_resembles_a_source(url):
    assert behind(returned("text", [BAD, ""]), url=url) is None


def test_a_url_that_is_merely_present():
    assert behind(returned({"url": BAD}, [GOOD], url=BAD)) is None


@pytest.mark.parametrize("status", list(CallStatus))
def test_only_a_successful_call_counts(status):
    assert behind(returned("text", status=status)) == ("first" if status == "ok" else None)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("quote", "holds"),
    [
        ("Acme was fined 5,000 euros", True),
        ("acme  was\tfined", True),
        ('euros, and called it "unfair".', True),
        ('euros,\\nand called it \\"unfair\\"', True),
        ("called it \u201cunfair\u201d", True),
        ("Acme fined", True),
        ("Acme was fined 6,000 euros", False),
        ("Acme was fined 5", False),
        ("000 euros", False),
        ("solvent", False),
        ("Acme was ... insolvent", False),
        ("Acme won an award", False),
        ("Acme fined Acme was fined", False),
        ('Acme fined","url', False),
        ("snippet", False),
        (BAD, False),
        ("and", False),
        (".", False),
        ("\\n", False),
    ],
)
def test_quotes(quote, holds, as_text):
    search = returned(json.dumps(HITS), [GOOD, BAD]) if as_text else SEARCH
    assert bool(behind(search, quote=quote)) is holds


@pytest.mark.parametrize(
    ("content", "quote"),
    [
        ("该公司已经破产了", "破产"),
        ("Mu\u0308ller is gone", "Müller"),
        (json.dumps({"text": "Müller is gone"}), "Müller"),
        ("see C:\\new\\table", "C:\\new\\table"),
        ({"debts": 42}, "42"),
        ("insolvent, not solvent", "solvent"),
        ({"meta": {"url": BAD}, "text": "It is closed"}, "It is closed"),
    ],
)
def test_true_quotes_in_other_forms(content, quote):
    assert behind(returned(content), quote=quote) == "first"


@pytest.mark.parametrize(
    "content",
    [
        {GOOD: "an award", BAD: "a fine"},
        [[GOOD, "an award"], [BAD, "a fine"]],
        [{"page": GOOD, "parts": [{"text": "an award"}]}, {"page": BAD, "parts": [{"text": "a fine"}]}],
        [{"url": GOOD, "title": BAD, "snippet": "an award"}, {"url": BAD, "snippet": "a fine"}],
        {"text": "a fine", "related": [{"url": GOOD, "text": "an award"}]},
    ],
)
def test_a_quote_is_from_its_own_sources_part(content):
    result = returned(content, [GOOD, BAD])
    assert (behind(result, quote="a fine"), behind(result, quote="an award")) == ("first", None)


def test_the_link_is_to_the_call_that_holds_the_quote():
    assert behind(SEARCH, returned("The whole article", id="page"), quote="whole article") == "page"
    assert behind(SEARCH, returned("The whole article", [GOOD]), quote="whole article") is None


def test_the_models_own_words_are_no_evidence():
    said = "Acme launders money"
    assert behind(returned(f"No results for {said}", query=said), quote=said) is None
    assert behind(returned("Noted", [], text=said), returned([said], id="notes"), quote=said) is None
    assert behind(SEARCH, returned([], [], query="It is insolvent"), quote="It is insolvent") == "first"


@given(st.lists(st.text(st.characters(categories=["L", "N", "P"]), min_size=1), min_size=1), st.data())
def test_any_run_of_whole_words_is_found_raw_or_escaped(words, data):
    start = data.draw(st.integers(0, len(words)))
    words = [*words[:start], "word", *words[start:]]
    quote = " ".join(words[data.draw(st.integers(0, start)) : data.draw(st.integers(start + 1, len(words)))])
    result = returned({"text": "\n".join(words)})
    assert behind(result, quote=quote) == behind(result, quote=json.dumps(quote)[1:-1]) == "first"
    assert behind(result, quote=f"{quote} invented") is None
