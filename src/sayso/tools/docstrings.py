"""Reading the descriptions of a tool and its parameters from a docstring."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

# Only these parts go to the parser. Its own description would drop the notes and warnings that follow them.
_PARAMETERS = re.compile(
    r"""
      ^(?:Args|Arguments|Parameters|Params|Attributes):[ ]*\n+ (?:[ ].*\n|\n)+                         # Google
    | ^(?:Other[ ])?(?:Parameters|Params|Arguments|Args)[ ]*\n-{3,}[ ]*\n (?:(?!.+\n-{3,}[ ]*\n).*\n)*  # NumPy
    | ^[:@](?:param|parameter|arg|argument|key|keyword|type)[ ].*\n (?:[ ].*\n)*                        # reST
    """,
    re.MULTILINE | re.VERBOSE,
)


@dataclass(frozen=True)
class Docstring:
    """A tool's description, and those of its parameters."""

    description: str = ""
    parameters: Mapping[str, str] = field(default_factory=dict)


def read_docstring(docstring: str | None) -> Docstring:
    """Parse the Google, NumPy or reST style. Text that is not about a parameter stays in the description."""
    text = inspect.cleandoc(docstring or "") + "\n"
    if not (sections := _PARAMETERS.findall(text)):
        return Docstring(text.strip())
    import docstring_parser

    parameters = {
        name.strip(): " ".join(parameter.description.split())
        for parameter in docstring_parser.parse("\n" + "".join(sections)).params
        if parameter.description
        for name in parameter.arg_name.split(",")
    }
    return Docstring(re.sub(r"\n{3,}", "\n\n", _PARAMETERS.sub("", text) if parameters else text).strip(), parameters)
