"""Keeping known secret values out of everything that is stored, shown or sent to a model."""

import base64
import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import quote, quote_plus
from zlib import crc32

from sayso.core.errors import ConfigError
from sayso.core.events import Event
from sayso.core.json import Json, dumps, well_formed
from sayso.core.public_names import MASK, PublicNames
from sayso.core.secret_index import TAGS, SecretIndex

E = TypeVar("E", bound=Event)
SHORTEST = 4
"""A shorter value is in so much ordinary text that masking it would garble results and give it away."""
_SHARED = 0
_MOST_RECENT = 1024


def require_unmasked(what: str, value: Json) -> None:
    """Refuses a value that was read back with a secret masked in it. Storing that value would lose the secret."""
    if MASK in dumps(value):
        raise ConfigError(f"{what} holds {MASK}, which only stands for a hidden value. Write that value in its place.")


def spellings_of(value: str) -> set[str]:
    """Returns the forms in which a tool or a server is likely to echo a secret. A very short secret has none."""
    if len(bare := well_formed(value).strip()) < SHORTEST:
        return set()
    spellings = {bare, quote(bare), quote(bare, safe=""), quote_plus(bare), repr(bare)[1:-1]}
    spellings |= {json.dumps(bare, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    spellings |= {encode(bare.encode()).decode().rstrip("=") for encode in (base64.b64encode, base64.urlsafe_b64encode)}
    return spellings | {dumps(spelling)[1:-1] for spelling in spellings}  # so that one search covers a JSON document


def tag_of(owner: str | None, user: str | None) -> int:
    """Returns the index's tag for the secrets of an owner, or of a user of that owner.

    Two owners rarely share a tag. If they do, each one's secrets are also masked in the other's calls.
    """
    if not owner and not user:
        return _SHARED
    return 1 + crc32(f"{owner or ''}\0{user or ''}".encode(errors="surrogatepass")) % (TAGS - 1)


@dataclass(frozen=True, eq=False, repr=False)
class Secrets:
    """Masks the secrets that this process knows: all of them, or those that `for_caller` chose."""

    index: SecretIndex = field(default_factory=SecretIndex)
    public: PublicNames = field(default_factory=PublicNames)
    _recently_learned: set[tuple[str, int]] = field(default_factory=set)
    """Spares a credential that is revealed at every step the work of learning."""
    _tags: Collection[int] | None = None

    def for_caller(self, owner: str | None, user: str | None) -> "Secrets":
        """Returns the view for a run. For an owner it masks the shared secrets, and that owner's and user's own.

        Other owners' secrets are left out, or one tenant could block another's calls, and test guesses with its own.
        A run with no owner is the deployment's, and has every secret masked.
        """
        if not owner:
            return self
        tags = (_SHARED, tag_of(owner, None), tag_of(owner, user))
        return Secrets(self.index, self.public, self._recently_learned, tags)

    def learn(self, value: str, owner: str | None = None, user: str | None = None) -> None:
        """Has the value masked from now on. Without an owner or a user, it is a shared secret."""
        if (value, tag := tag_of(owner, user)) in self._recently_learned:
            return
        for spelling in spellings_of(value):
            if not self.index.holds(spelling, tag):
                self.index.add(spelling, tag)
        if len(self._recently_learned) >= _MOST_RECENT:
            self._recently_learned.clear()
        self._recently_learned.add((value, tag))

    def may_be_in(self, encoded: str) -> bool:
        """Whether JSON from `dumps` needs scrubbing. This is much quicker than scrubbing the decoded value."""
        return bool(self.index.find(encoded, self._tags))

    def scrub(self, value: Json) -> Json:
        """Returns the JSON value with every secret masked, in keys and numbers too. Public names stay as they are."""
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
        for spelling in sorted(self.index.find(text, self._tags), key=lambda found: (-len(found), found)):
            exempt = self.public.exemptions(spelling)
            if text == spelling and under in exempt.value_of:
                break
            text = exempt.mask(text)
        return value if text == original else text

    def _masked_key(self, key: Json) -> Json:
        masked = self._masked(key)
        if masked == MASK != key and self.public.exemptions(str(key)).is_key:
            return key
        return masked

    def clean(self, event: E) -> E:
        """Returns the event with every secret masked."""
        return event.scrubbed(self.scrub)
