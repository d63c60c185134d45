"""The names of users and tokens, as they are typed and as they are stored."""

import re
import unicodedata

from sayso.core.errors import ConfigError


def normalized(typed: str) -> str:
    """Return a name without what does not count: capitals, surrounding space and Unicode's variant spellings."""
    return unicodedata.normalize("NFKC", typed[:300]).strip().lower()


def user_name(typed: str) -> str:
    """Return the name of a user's account as it is stored. Raises ConfigError."""
    name = normalized(typed)
    if not re.fullmatch(r"\w[\w.@+-]{0,127}", name):
        raise ConfigError("A user's name is up to 128 letters, digits and the signs . @ + - _, with no spaces.")
    return name


def label(what: str, typed: str) -> str:
    """Return a name that may be any short line of text. Raises ConfigError, in which `what` is the subject."""
    if not 0 < len(text := typed.strip()) <= 128 or not text.isprintable():
        raise ConfigError(f"{what} is one line of 1 to 128 characters.")
    return text
