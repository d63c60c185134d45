"""A model's Markdown is formatted, and can do nothing else."""

from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.server.ui.markdown import markdown

PIECES = ["![a](", "[a](", ")", "<", ">", '"', "`", "\n", "|a|\n|-:|\n", "img src=x ", "script", " onload=x", "[a]: "]
ADDRESSES = ["https://a.example/p.png", "javascript:x", "data:image/png;base64,AA", "//a.example", "/users", "![a]"]


def tags_in(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("**Paid** `A1`", "<strong>Paid</strong> <code>A1</code>"),
        ("3. one\n4. two", '<ol start="3">'),
        ("one\ntwo", "one<br>"),
        ("# Title", "<h2>Title</h2>"),
        ("|a|\n|-:|\n|1|", "<td>1</td>"),
        ("<b>bold</b>", "&lt;b&gt;bold&lt;/b&gt;"),
        ("![<chart>](https://a.example/p.png)", ">Image: &lt;chart&gt;</a>"),
        ("pay\u202e &#x202e;", "pay\\u202e \\u202e"),
    ],
)
def test_what_markdown_becomes(text, html):
    assert html in markdown(text)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES + ADDRESSES), max_size=10).map("".join))
def test_nothing_is_loaded_or_run_and_links_only_lead_to_the_web(text):
    for tag, attributes in tags_in(markdown(f"{text}\n\n![a](https://a.example/p.png) [b](/users)")):
        assert tag not in ("img", "script")
        assert set(attributes) <= {"href", "rel", "target", "tabindex", "start"}
        assert attributes.get("href", "https://").startswith("https://")
