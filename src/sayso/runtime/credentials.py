"""Finding credentials in configuration, so that they are masked before anything has used them."""

import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

_CREDENTIAL_KEY = re.compile(r"(?:api[_-]?key|secret|token|password|authorization)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@|://\S*[?&](?:ssl)?password=([^&\s]+)")
SHORTEST_KEY = 16
"""A shorter API key that is written out is a placeholder, such as "none" or "unused"."""


def is_reference(value: object) -> bool:
    """True if the value points to a secret or an environment variable."""
    return isinstance(value, Mapping) and set(value) - {"prefix"} in ({"secret"}, {"env"})


def _walk(value: object, key: str = "") -> Iterator[tuple[str, str | Mapping[str, str]]]:
    """Yields every text and every reference at any depth of a table, each with the key that it is under."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping):
        if is_reference(value) and isinstance(value.get("env", value.get("secret")), str):
            yield key, value
        else:
            for name, item in value.items():
                yield from _walk(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _walk(item, key)


def texts_in(value: object) -> Iterator[str]:
    """Yields every text in a value, apart from keys and references."""
    return (item for _, item in _walk(value) if isinstance(item, str))


def variables_in(value: object) -> Iterator[str]:
    """Yields the names of the environment variables that a table refers to."""
    return (item["env"] for _, item in _walk(value) if isinstance(item, Mapping) and "env" in item)


def credentials_written_in(value: object) -> Iterator[str]:
    """Yields the API keys and passwords that are written out in a table."""
    for key, item in _walk(value):
        if isinstance(item, str):
            if _CREDENTIAL_KEY.search(key) and len(token := item.rpartition(" ")[2]) >= SHORTEST_KEY:
                yield token
            if key.endswith("url"):
                yield from passwords_in(item)


def credentials_in(value: object) -> Iterator[str]:
    """Yields the credentials that are written out in a table, and the values of the variables that it refers to."""
    yield from credentials_written_in(value)
    yield from (os.environ.get(name, "") for name in variables_in(value))


def passwords_in(url: str) -> Iterator[str]:
    """Yields the passwords in a URL, both as written and decoded."""
    for found in _URL_PASSWORD.finditer(url):
        yield found[1] or found[2]
        yield unquote(found[1] or found[2])


def database_passwords(location: str) -> Iterator[str]:
    """Yields the passwords of the store at this location, and of the store that the environment names."""
    yield from passwords_in(location)
    yield from passwords_in(os.environ.get("SAYSO_DATABASE_URL", ""))
    if location.startswith("postgres"):
        yield os.environ.get("PGPASSWORD", "")
