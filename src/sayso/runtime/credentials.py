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
    """Whether the value points to a secret or an environment variable."""
    return isinstance(value, Mapping) and set(value) - {"prefix"} in ({"secret"}, {"env"})


def credentials_in(value: object, key: str = "") -> Iterator[str]:
    """The values of the variables that a table refers to at any depth, and the keys and passwords written in it."""
    if isinstance(value, Mapping):
        if is_reference(value) and isinstance(name := value.get("env", value.get("secret")), str):
            yield os.environ.get(name, "") if "env" in value else ""  # every stored secret is masked anyway
            return
        for name, item in value.items():
            yield from credentials_in(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from credentials_in(item, key)
    elif isinstance(value, str):
        if _CREDENTIAL_KEY.search(key) and len(token := value.rpartition(" ")[2]) >= SHORTEST_KEY:
            yield token
        if key.endswith("url"):
            yield from passwords_in(value)


def passwords_in(url: str) -> Iterator[str]:
    """The passwords in a URL, as they are written and decoded."""
    for found in _URL_PASSWORD.finditer(url):
        yield found[1] or found[2]
        yield unquote(found[1] or found[2])


def database_passwords(location: str) -> Iterator[str]:
    """The passwords of the store at this location, and of the one that the environment names."""
    yield from passwords_in(location)
    yield from passwords_in(os.environ.get("SAYSO_DATABASE_URL", ""))
    if location.startswith("postgres"):
        yield os.environ.get("PGPASSWORD", "")
