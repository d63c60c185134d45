"""Renders a model's Markdown as HTML that loads nothing and runs nothing."""

import nh3
from markdown_it import MarkdownIt
from markupsafe import Markup

from sayso.server.ui.filters import shown

MOST_CHARACTERS = 50_000

_parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
_cleaner = nh3.Cleaner(
    tags={"p", "br", "hr", "h2", "em", "strong", "s", "code", "pre", "blockquote", "a", "ul", "ol", "li"}
    | {"table", "thead", "tbody", "tr", "th", "td"},
    attributes={"a": {"href"}, "ol": {"start"}},
    set_tag_attribute_values={"a": {"target": "_blank"}, "pre": {"tabindex": "0"}, "table": {"tabindex": "0"}},
    url_schemes={"http", "https", "mailto"},
    url_relative="deny",
    link_rel="noopener noreferrer nofollow",
)


def markdown(text: str) -> Markup:
    """Render the text. An image becomes a link, because loading it would send its address to a stranger."""
    tokens = _parser.parse(shown(text, MOST_CHARACTERS))
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = "h2"  # below the page's own heading
        for child in token.children or ():
            if child.type == "image":
                link = Markup('<a href="{}">Image: {}</a>').format(child.attrs["src"], child.content or "untitled")
                child.type, child.content = "html_inline", str(link)
    html = _cleaner.clean(_parser.renderer.render(tokens, _parser.options, {}))
    return Markup(shown(html))  # again, as an entity such as &#x202e; has become a hidden character by now
