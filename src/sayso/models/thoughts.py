"""Separates an answer from the thoughts that some models write before it, in `<think>` tags."""

import re

OPEN, CLOSE = "<think>", "</think>"
_CLOSE_BETWEEN_WORDS = rf"(?<=[\w.!?\u3002]){CLOSE}(?=[\w{{\[#*]|```)"
"""Some models put no space around the tag. A sentence that speaks of the tag does."""


class ThoughtFilter:
    """Takes the leading thoughts out of text that arrives in chunks. Tags later in the answer are its own text."""

    def __init__(self) -> None:
        self._thoughts: list[str] = []
        self._held = ""
        self._inside = self._answering = False

    @property
    def thoughts(self) -> str:
        """What was taken out, with its tags."""
        return "".join(self._thoughts)

    def feed(self, chunk: str) -> str:
        """The text that is now known to be part of the answer."""
        if self._answering:
            return chunk
        text, self._held = self._held + chunk, ""
        while True:
            if self._inside:
                thought, close, text = text.partition(CLOSE)
                if not close:  # the tag may be cut in two
                    self._thoughts.append(thought[: -len(CLOSE)])
                    self._held = thought[-len(CLOSE) :]
                    return ""
                self._thoughts.append(thought + close)
            rest = text.lstrip()
            self._inside = rest.startswith(OPEN)
            if not self._inside:
                break
        if self._thoughts:
            self._thoughts.append(text[: len(text) - len(rest)])
            text = rest
        if OPEN.startswith(rest) and len(text) < 1000:
            self._held = text
            return ""
        self._answering = True
        return text

    def flush(self) -> str:
        """The rest of the answer, once all text has come. Thoughts that were never closed leave no answer."""
        held, self._held = self._held, ""
        if self._inside:
            self._thoughts.append(held)
            return ""
        return held


def split_thoughts(text: str) -> tuple[str, str]:
    """The thoughts and the answer. Where a chat template wrote the opening tag, the text has only the closing one."""
    if "think>" not in text:
        return "", text
    found = re.search(rf"(?:\n{CLOSE}|{CLOSE}\n)\s*", text)
    if found and OPEN not in (before := text[: found.start()]) and before.count("```") % 2 == 0:
        return OPEN + text[: found.end()], text[found.end() :]
    found = re.search(_CLOSE_BETWEEN_WORDS, text)
    if found and _may_be_thoughts(text[: found.start()]):
        return OPEN + text[: found.end()], text[found.end() :]
    thoughts = ThoughtFilter()
    answer = thoughts.feed(text) + thoughts.flush()
    return thoughts.thoughts, answer


def _may_be_thoughts(before: str) -> bool:
    """False if a closing tag after this text has its own opening tag, or is inside code or JSON."""
    return OPEN not in before and before.count("`") % 2 == 0 and not before.lstrip().startswith(("{", "[", '"'))
