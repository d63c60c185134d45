"""Regular expressions in schemas. Servers write them for JavaScript or Python, and other parsers are stricter."""

import re

from sayso.core.json import Json

_TOKEN = re.compile(r"\\[pPux]\{\w[\w=]*\}|\\0(?!\d)|\\.|\[(?:\\.|[^\]\\])*\]|\{\d+(?:,\d*)?\}|\{,\d+\}|.", re.DOTALL)
_IN_CLASS = re.compile(r"\\0(?!\d)|\\.|.", re.DOTALL)
_SHORTHANDS = {rf"\{letter}" for letter in "dDsSwW"}
_STRICT = {r"\A": "^", r"\Z": "$", r"\z": "$", r"\0": r"\x00", "[^]": r"[\s\S]", "{": r"\{", "}": r"\}"}
_NOT_PORTABLE = re.compile(r"\(\?(?:<?[=!]|P=)|\\[1-9kpP]")


def strict_pattern(pattern: str) -> str:
    """Return the expression without the loose spellings that a strict parser refuses, such as `[\\w-.]`."""
    return _TOKEN.sub(lambda found: _strict_token(found[0]), pattern)


def is_portable(pattern: Json) -> bool:
    """False for look-around, a back-reference or `\\p{...}`, which may make a provider refuse a request."""
    return not _NOT_PORTABLE.search(str(pattern).replace("\\\\", "_").replace(r"\(", "_"))


def _strict_token(token: str) -> str:
    if token in _STRICT:
        return _STRICT[token]
    if token.startswith("{,"):
        return "{0" + token[1:]
    if not token.startswith("[") or token == "[":
        return token
    members = _IN_CLASS.findall(token)
    for index, member in enumerate(members):
        beside = {*members[index - 1 : index], *members[index + 1 : index + 2]}
        if member == "-" and beside & _SHORTHANDS and beside.isdisjoint("[]"):  # no range can end at a shorthand
            members[index] = r"\-"
        elif member == r"\0":
            members[index] = _STRICT[member]
    return "".join(members)
