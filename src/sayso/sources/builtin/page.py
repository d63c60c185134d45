"""The readable text of an HTML page, with its headings, lists and links in Markdown's spelling."""

import re
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import urljoin

_HIDDEN_TAGS = {"script", "style", "template", "svg", "iframe"}
_PARAGRAPHS = {"title", "p", "pre", "table", "ul", "ol", "dl", "blockquote", "hr", *(f"h{n}" for n in range(1, 7))}
_LINES = {"br", "div", "li", "tr", "dt", "dd", "option", "section", "article", "header", "footer", "nav", "main"}
_LINES |= {"aside", "form", "figure", "figcaption", "caption", "details", "summary", "address"}
_PREFIXES = {"li": "- ", **{f"h{level}": "#" * level + " " for level in range(1, 7)}}
_MAX_LINK = 2000
_ENDLESS_REFERENCE = re.compile(r"&#[0-9]{100,};?")  # the parser would raise on a number too long for `int`


def readable(html: str, url: str) -> str:
    """The page's text. Links are made absolute, so that a model can follow them."""
    page = _TextExtractor(url, room_for_links=4 * len(html) + 100_000)
    # The space lets out the last words. `close` would too, but takes quadratic time over tags that never end.
    page.feed(_ENDLESS_REFERENCE.sub("\ufffd", html) + " ")
    return "".join(page.pieces)


class _TextExtractor(HTMLParser):
    def __init__(self, url: str, room_for_links: int) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._url = url
        self._room_for_links = room_for_links  # short links to a long base would multiply the page's size
        self._gap = ""  # what goes before the next words, if any come
        self._prefix = ""
        self._hidden: list[str] = []
        self._preformatted = False
        self._link: str | None = None
        self._link_has_words = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _HIDDEN_TAGS:
            self._hidden.append(tag)
        if self._hidden:
            return
        self._separate(tag)
        self._prefix = _PREFIXES.get(tag, self._prefix)
        if tag == "pre":
            self._preformatted = True
        elif tag in ("td", "th") and "\n" not in self._gap:
            self._gap = " | "
        elif tag == "img":
            self.handle_data(dict(attrs).get("alt") or "")
        elif tag == "base":
            self._url = self._absolute(dict(attrs).get("href")) or self._url
        elif tag == "a":
            self._end_link()
            self._link = self._absolute(dict(attrs).get("href"))

    def handle_endtag(self, tag: str) -> None:
        if self._hidden:
            if tag == self._hidden[-1]:
                self._hidden.pop()
            return
        self._separate(tag)
        if tag in _PREFIXES:
            self._prefix = ""
        elif tag == "pre":
            self._preformatted = False
        elif tag == "a":
            self._end_link()

    def handle_data(self, data: str) -> None:
        if self._hidden or not data:
            return
        words = data if self._preformatted else " ".join(data.split())
        if words[:1] != data[0]:
            self._gap = self._gap or " "
        if words:
            opening = "[" if self._link and not self._link_has_words else ""
            self.pieces.append((self._gap if self.pieces else "") + self._prefix + opening + words)
            self._gap, self._prefix = " " if words[-1] != data[-1] else "", ""
            self._link_has_words = self._link is not None

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        """Treats `<![...]>` as a comment, as browsers do. Older Pythons raise on a section that they do not know."""
        return self.parse_bogus_comment(i)

    def _separate(self, tag: str) -> None:
        if tag in _PARAGRAPHS:
            self._gap = "\n\n"
        elif tag in _LINES and self._gap != "\n\n":
            self._gap = "\n"

    def _end_link(self) -> None:
        if self._link_has_words:
            self.pieces.append(f"]({self._link})")
        self._link, self._link_has_words = None, False

    def _absolute(self, link: str | None) -> str | None:
        if link and not link.startswith("#") and len(link) <= _MAX_LINK and self._room_for_links > 0:
            self._room_for_links -= len(self._url) + len(link)
            with suppress(ValueError):
                if re.match(r"https?:|mailto:", absolute := urljoin(self._url, link.strip())):
                    return absolute
        return None
