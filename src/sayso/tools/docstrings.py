"""What a docstring tells the model."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

_SECTION = re.compile(r"^\s*(?:[:@]\w+.*:|[A-Z][\w ]+:\s*$|-{3,}\s*$)", re.MULTILINE)


@dataclass(frozen=True)
class Words:
    """A tool's description, and those of its parameters."""

    description: str = ""
    parameters: Mapping[str, str] = field(default_factory=dict)


def read_docstring(docstring: str | None) -> Words:
    """Reads the Google, NumPy and reST styles. What is not about a parameter stays in the description."""
    text = inspect.cleandoc(docstring or "").strip()
    if not _SECTION.search(text):
        return Words(text)
    import docstring_parser

    parsed = docstring_parser.parse(f"\n{text}")
    if not parsed.params:
        return Words(text)
    parameters = {
        name.strip(): " ".join(parameter.description.split())
        for parameter in parsed.params
        if parameter.description
        for name in parameter.arg_name.split(",")
    }
    return Words(_without_parameters(text), parameters)


_PARAMETERS = re.compile(
    r"""
      ^(?:Args|Arguments|Parameters|Params|Attributes):[ ]*\n (?:[ ].*\n|\n)*                      # Google
    | ^(?:Other[ ])?(?:Parameters|Params|Arguments|Args)[ ]*\n-{3,}[ ]*\n (?:(?!.+\n-{3,}[ ]*\n).*\n)*  # NumPy
    | ^[:@](?:param|parameter|arg|argument|key|keyword|type)[ ].*\n (?:[ ].*\n)*                   # reST
    """,
    re.MULTILINE | re.VERBOSE,
)


def _without_parameters(text: str) -> str:
    """The parser's own description would drop notes and warnings that follow the parameters."""
    return re.sub(r"\n{3,}", "\n\n", _PARAMETERS.sub("", text + "\n")).strip()
