"""Reading the generators in what a tool returned. Their code is the tool's, so this is a part of its attempt."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from sayso.core.bounds import TooLarge, replace_generators
from sayso.core.json import Json, dumps, loads
from sayso.core.threads import call_any
from sayso.core.values import Result
from sayso.runtime.pipeline.outcomes import UnusableValue


async def read_generators(value: object, most_bytes: int, *, is_write: bool) -> object:
    """Return the value with lists in place of its generators, or UnusableValue. Raises whatever a generator raises.

    A write's generators are read to their end even if the result cannot be kept, as they may hold its side effect.
    """
    if type(value) is str:
        return value
    reader = _GeneratorReader(most_bytes, most_bytes, is_write)
    try:
        read = await reader.resolve(value)
    finally:
        reader.abandoned = True
    if reader.refusal is None:
        return read
    if isinstance(value, Result) and value.failed:
        return Result.fail(f"The result is withheld: {reader.refusal}.")
    return UnusableValue(reader.refusal)


@dataclass(slots=True)
class _GeneratorReader:
    """Reads the generators of one result, which share one limit on their size."""

    most_bytes: int
    room: int
    is_write: bool
    refusal: str | None = None
    """Why the result cannot be kept."""
    abandoned: bool = False
    """Nobody waits for the result any more, as after a timeout."""

    async def resolve(self, value: object) -> object:
        found: dict[int, Any] = {}
        try:
            replace_generators(value, lambda items: found.setdefault(id(items), items))
        except RecursionError:
            self.refusal = "it is not JSON (it is nested too deeply)"
            return None
        if not found:
            return value
        lists = {}
        for key, items in found.items():
            is_plain = isinstance(items, Iterator)
            lists[key] = await (call_any(partial(self._read, items), "tool") if is_plain else self._aread(items))
        return replace_generators(value, lambda items: lists[id(items)])

    def _read(self, items: Any) -> object:
        if not isinstance(items, Iterator):
            return items
        kept: list[Json] = []
        for item in items:
            room = self.room
            if not self._keep(kept, replace_generators(item, self._read), room):
                break
        return kept

    async def _aread(self, items: AsyncIterator[object]) -> object:
        kept: list[Json] = []
        async for item in items:
            room = self.room
            if not self._keep(kept, await self.resolve(item), room):
                break
            await asyncio.sleep(0)  # or a generator that never waits could not be timed out
        return kept

    def _keep(self, kept: list[Json], item: object, room: int) -> bool:
        """Keep a copy of the item, as a generator may yield one object repeatedly. Returns whether to keep reading."""
        if self.abandoned and (self.refusal or not self.is_write):
            raise TimeoutError("The generator was read no further.")
        if self.refusal is None:
            try:
                text = dumps(item)
                kept.append(loads(text))
            except Exception as error:  # a serializer may raise anything
                self.refusal = f"it is not JSON ({type(item).__name__}: {type(error).__name__})"
            else:
                self.room = room - len(text) - 1
                self.refusal = str(TooLarge(self.most_bytes)) if self.room < 0 else None
        return self.is_write or self.refusal is None
