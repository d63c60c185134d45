"""Finding any of many secrets in a text, in a time that depends on the text and not on the number of secrets.

A few secrets are simply listed, and searched for one by one. Past that, only hashes are kept, and a search has three
stages, each run on what the one before let through:

1. The text is cut into blocks of 8 bytes, which are looked up in a Bloom filter. The filter holds the blocks of each
   secret's *anchor* (15 bytes from its middle) at all 8 alignments, so one block matches wherever the secret starts.
2. The anchors that could lie around a matching block are looked up in the same filter.
3. The text around a matching anchor is hashed at each length that a secret has, and looked up in a sorted array.

The hashes are not keyed, so the result of `to_bytes` must be stored encrypted.
"""

import sys
import threading
from array import array
from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator
from hashlib import blake2b
from itertools import compress, count
from typing import NamedTuple
from zlib import crc32

from sayso.core.json import dumps, loads

MOST_LISTED = 48
"""Searching for about this many strings one by one takes as long as one pass with the filter."""

_FILTER_BYTES = 1 << 21
_PRIMES = (16_777_213, 16_777_199, 16_777_183)
"""The remainders by these are a number's places in the filter. Each is just under the filter's size in bits."""
TAGS = 1 << 16
"""A secret's tag is a number below this that says whose it is. It fills the low bits of the secret's entry."""


class _Sampling(NamedTuple):
    """How a text is cut up to find secrets of some lengths: into blocks of `width` bytes, one every `step` bytes."""

    width: int
    step: int

    @property
    def anchor_length(self) -> int:
        """The shortest string that always has a whole block in it."""
        return self.width + self.step - 1


_SAMPLINGS = (_Sampling(8, 8), _Sampling(8, 4), _Sampling(8, 1), _Sampling(4, 1))
"""The quickest first. Shorter secrets need more blocks, which only a store that has many of them pays for."""


def _sampling_for(length: int) -> _Sampling:
    return next(sampling for sampling in _SAMPLINGS if sampling.anchor_length <= length)


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _entry(secret: bytes, tag: int = 0) -> int:
    return int.from_bytes(blake2b(secret, digest_size=6).digest()) * TAGS + tag


def _little_endian(numbers: "array[int]") -> "array[int]":
    """Converts between this machine's order of bytes and the index's, in place."""
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


class SecretIndex:
    """Strings of at least 4 characters, each with a tag. One thread may search while another adds."""

    def __init__(self) -> None:
        self._listed: tuple[tuple[str, int], ...] = ()
        self._filter = bytearray()
        self._entries = array("Q")
        self._lengths: dict[_Sampling, frozenset[int]] = {}
        """The lengths in bytes of the hashed secrets."""
        self._lock = threading.RLock()

    def add(self, secret: str, tag: int) -> None:
        """Adds a secret. One that is added twice must be removed twice."""
        with self._lock:
            listed = (*self._listed, (secret, tag))
            if len(listed) > MOST_LISTED:
                short = tuple(each for each in listed if len(each[0]) < _SAMPLINGS[0].anchor_length)
                kept = short if len(short) <= MOST_LISTED // 2 else ()
                for each in listed:
                    if each not in kept:
                        self._add_hashes(_utf8(each[0]), each[1])
                listed = kept
            self._listed = listed

    def _add_hashes(self, secret: bytes, tag: int) -> None:
        sampling = _sampling_for(len(secret))
        anchor = secret[(len(secret) - sampling.anchor_length) // 2 :][: sampling.anchor_length]
        blocks = [int.from_bytes(anchor[start : start + sampling.width], "little") for start in range(sampling.step)]
        bits = self._filter = self._filter or bytearray(_FILTER_BYTES)
        for place in (number % prime for number in (*blocks, crc32(anchor)) for prime in _PRIMES):
            bits[place >> 3] |= 1 << (place & 7)
        insort(self._entries, _entry(secret, tag))
        if len(secret) not in (lengths := self._lengths.get(sampling, frozenset())):
            self._lengths = self._lengths | {sampling: lengths | {len(secret)}}

    def remove(self, secret: str, tag: int) -> None:
        """Removes a secret, if it is there. Its bits stay in the filter, where they only cost time."""
        with self._lock:
            if (secret, tag) in self._listed:
                place = self._listed.index((secret, tag))
                self._listed = self._listed[:place] + self._listed[place + 1 :]
            elif tag in self._tags_of(_utf8(secret)):
                del self._entries[bisect_left(self._entries, _entry(_utf8(secret), tag))]

    def holds(self, secret: str, tag: int) -> bool:
        return (secret, tag) in self._listed or tag in self._tags_of(_utf8(secret))

    def _tags_of(self, secret: bytes) -> list[int]:
        first = _entry(secret)
        with self._lock:
            start = bisect_left(self._entries, first)
            if start == len(self._entries) or self._entries[start] >= first + TAGS:
                return []
            return [entry - first for entry in self._entries[start : bisect_left(self._entries, first + TAGS, start)]]

    def find(self, text: str, tags: Collection[int] | None = None) -> set[str]:
        """Returns the secrets that are in the text and have one of these tags, or any tag."""
        found = {secret for secret, tag in self._listed if secret in text and (tags is None or tag in tags)}
        for sampling, lengths in self._lengths.items():
            for candidate in self._candidates(_utf8(text), sampling, lengths):
                if any(tags is None or tag in tags for tag in self._tags_of(candidate)):
                    found.add(candidate.decode(errors="surrogatepass"))
        return found

    def _candidates(self, text: bytes, sampling: _Sampling, lengths: Collection[int]) -> Iterator[bytes]:
        """Yields the parts of the text that pass the first two stages."""
        size = sampling.anchor_length
        for block_start in self._matching_blocks(text, sampling):
            anchor_starts = range(max(0, block_start - sampling.step + 1), block_start + 1)
            anchors = [crc32(text[start : start + size]) for start in anchor_starts]
            for anchor_start in compress(anchor_starts, map(self._in_filter(anchors).__contains__, anchors)):
                for length in lengths:
                    if (start := anchor_start - (length - size) // 2) >= 0:
                        yield text[start : start + length]

    def _matching_blocks(self, text: bytes, sampling: _Sampling) -> Iterator[int]:
        """Yields the offset of each block that is in the filter."""
        width = sampling.width
        for offset in range(0, min(width, len(text)), sampling.step):
            end = len(text) - (len(text) - offset) % width
            blocks = _little_endian(array("Q" if width == 8 else "I", text[offset:end]))
            if matching := self._in_filter(blocks):
                yield from compress(count(offset, width), map(matching.__contains__, blocks))

    def _in_filter(self, numbers: Iterable[int]) -> set[int]:
        """Returns those of the numbers that the filter may hold. Nearly all of a search's time is spent here."""
        bits = self._filter
        for prime in _PRIMES:
            numbers = [number for number in numbers if bits[(place := number % prime) >> 3] >> (place & 7) & 1]
        return set(numbers)

    def merge(self, other: "SecretIndex") -> None:
        """Adds the secrets of another index, which must not be used afterwards."""
        with self._lock:
            if not self._filter:
                self._filter, self._entries = other._filter, other._entries
            elif other._filter:
                both = int.from_bytes(self._filter) | int.from_bytes(other._filter)
                self._filter = bytearray(both.to_bytes(_FILTER_BYTES))
                self._entries = array("Q", sorted({*self._entries, *other._entries}))
            self._lengths = self._lengths | {
                sampling: lengths | self._lengths.get(sampling, frozenset())
                for sampling, lengths in other._lengths.items()
            }
            for secret, tag in other._listed:
                if not self.holds(secret, tag):
                    self.add(secret, tag)

    def to_bytes(self) -> bytes:
        """Returns one line of JSON, then the filter, then the entries."""
        lengths = [length for each in self._lengths.values() for length in each]
        entries = _little_endian(array("Q", self._entries))
        return b"".join([dumps([self._listed, lengths]).encode(), b"\n", self._filter, entries])

    @classmethod
    def from_bytes(cls, data: bytes) -> "SecretIndex":
        index, end_of_json = cls(), data.index(b"\n")
        listed, lengths = loads(data[:end_of_json])
        index._listed = tuple((secret, tag) for secret, tag in listed)
        for length in lengths:
            sampling = _sampling_for(length)
            index._lengths[sampling] = index._lengths.get(sampling, frozenset()) | {length}
        hashes = memoryview(data)[end_of_json + 1 :]
        index._filter = bytearray(hashes[:_FILTER_BYTES])
        index._entries.frombytes(hashes[_FILTER_BYTES:])
        _little_endian(index._entries)
        return index
