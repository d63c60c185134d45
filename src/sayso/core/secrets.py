"""Keeping known secret values out of everything that is stored, shown or sent to a model."""

import base64
import json
from typing import TypeVar
from urllib.parse import quote, quote_plus

from sayso.core.errors import ConfigError
from sayso.core.events import Event
from sayso.core.json import Json, dumps, well_formed
from sayso.core.public_names import MASK, PublicNames

E = TypeVar("E", bound=Event)
SHORTEST = 4
"""A shorter value is in so much ordinary text that masking it would garble results and give it away."""


def require_unmasked(what: str, value: Json) -> None:
    """Refuses a value that was read back with a secret masked in it. To store it would lose that secret."""
    if MASK in dumps(value):
        raise ConfigError(f"{what} holds {MASK}, which only stands for a hidden value. Write that value in its place.")


class Secrets:
    """The secret values that this process has seen, in each spelling that a tool or a server is likely to echo."""

    def __init__(self) -> None:
        self.public = PublicNames()
        self._values: set[str] = set()
        self._spellings: tuple[str, ...] = ()
        self._in_json: tuple[str, ...] = ()

    def learn(self, value: str) -> None:
        """Has the value scrubbed from now on."""
        if value in self._values or len(bare := well_formed(value).strip()) < SHORTEST:
            return
        self._values.add(value)
        spellings = {bare, quote(bare), quote(bare, safe=""), quote_plus(bare), repr(bare)[1:-1]}
        spellings |= {json.dumps(bare, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
        spellings |= {
            encode(bare.encode()).decode().rstrip("=") for encode in (base64.b64encode, base64.urlsafe_b64encode)
        }
        self._spellings = tuple(sorted(spellings.union(self._spellings), key=len, reverse=True))
        self._in_json = tuple({dumps(spelling)[1:-1] for spelling in self._spellings})

    def may_be_in(self, encoded: str) -> bool:
        """Whether JSON from `dumps` needs scrubbing. This is much quicker than to scrub its value."""
        return any(map(encoded.__contains__, self._in_json))

    def scrub(self, value: Json) -> Json:
        """A JSON value with every known secret masked, in keys and numbers too. Public names stay as they are."""
        if isinstance(value, (dict, list, tuple)) and not self.may_be_in(dumps(value)):
            return value
        return self._masked(value)

    def _masked(self, value: Json, under: str | None = None) -> Json:
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {self._masked_key(key): self._masked(item, key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._masked(item, under) for item in value)
        text = original = str(value)
        for spelling in self._spellings:
            if spelling in text:
                exempt = self.public.exemptions(spelling)
                if text == spelling and under in exempt.value_of:
                    break
                text = exempt.mask(text)
        return value if text == original else text

    def _masked_key(self, key: Json) -> Json:
        return key if key in self._spellings and self.public.exemptions(key).is_key else self._masked(key)

    def clean(self, event: E) -> E:
        """The event, scrubbed."""
        return event.scrubbed(self.scrub)
