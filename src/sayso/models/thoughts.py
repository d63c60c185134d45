"""Separating an answer from the thoughts that some models write before it, in `<think>` or `<thinking>` tags."""

import re

_TAGS = {"<think>": "</think>", "<thinking>": "</thinking>"}
ANY_TAG = r"</?think(?:ing)?>"
_OPEN, _CLOSE = r"<think(?:ing)?>", r"</think(?:ing)?>"
_CLOSE_BETWEEN_WORDS = rf"(?<=[\w.!?\u3002]){_CLOSE}(?=[\w{{\[#*]|```)"
"""A closing tag with no space around it, as some models write it. A sentence that mentions the tag has spaces."""


class ThoughtFilter:
    """Removes the leading thoughts from text that arrives in chunks. Tags later in the answer are kept as text."""

    def __init__(self) -> None:
        self._thoughts: list[str] = []
        self._held = ""
        self._close = ""
        """Inside thoughts, the tag that ends them."""
        self._answering = False

    @property
    def thoughts(self) -> str:
        """The text that was removed, with its tags."""
        return "".join(self._thoughts)

    def feed(self, chunk: str) -> str:
        """Return the text that is now known to be part of the answer."""
        if self._answering:
            return chunk
        text, self._held = self._held + chunk, ""
        while True:
            if self._close:
                thought, close, text = text.partition(self._close)
                if not close:  # the tag may be cut in two
                    self._thoughts.append(thought[: -len(self._close)])
                    self._held = thought[-len(self._close) :]
                    return ""
                self._thoughts.append(thought + close)
            rest = text.lstrip()
            self._close = next((close for tag, close in _TAGS.items() if rest.startswith(tag)), "")
            if not self._close:
                break
        if self._thoughts:
            self._thoughts.append(text[: len(text) - len(rest)])
            text = rest
        if any(tag.startswith(rest) for tag in _TAGS) and len(text) < 1000:
            self._held = text
            return ""
        self._answering = True
        return text

    def flush(self) -> str:
        """Return the rest of the answer, once all text has arrived. Thoughts that were never closed leave no answer."""
        held, self._held = self._held, ""
        if self._close:
            self._thoughts.append(held)
            return ""
        return held


def split_thoughts(text: str) -> tuple[str, str]:
    """Return the thoughts and the answer.

    If a chat template wrote the opening tag, the text has only the closing tag.
    """
    if not re.search(ANY_TAG, text):
        return "", text
    found = re.search(rf"(?:\n{_CLOSE}|{_CLOSE}\n)\s*", text)
    if found and not re.search(_OPEN, before := text[: found.start()]) and before.count("```") % 2 == 0:
        return _split_after(found)
    found = re.search(_CLOSE_BETWEEN_WORDS, text)
    if found and _may_be_thoughts(text[: found.start()]):
        return _split_after(found)
    thoughts = ThoughtFilter()
    answer = thoughts.feed(text) + thoughts.flush()
    return thoughts.thoughts, answer


def _split_after(close: re.Match[str]) -> tuple[str, str]:
    """Split the text after a closing tag, and give the thoughts the opening tag that they lack."""
    return close[0].strip().replace("/", "") + close.string[: close.end()], close.string[close.end() :]


def _may_be_thoughts(before: str) -> bool:
    """False if a closing tag after this text has its own opening tag, or is inside code or JSON."""
    is_quoted = before.count("`") % 2 == 1 or before.lstrip().startswith(("{", "[", '"'))
    return not is_quoted and not re.search(_OPEN, before)
