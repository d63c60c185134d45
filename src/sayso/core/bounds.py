"""Keeping the values that callers and tools pass in within `Limits`, in a form that the store can read back."""

import copy
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import orjson
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sayso.core.errors import ConfigError
from sayso.core.json import Json, JsonObject, dumps, loads, plain, well_formed
from sayso.core.limits import Limits
from sayso.core.secrets import Secrets


class TooLarge(ValueError):
    """A value is larger than its limit. The message is a clause, to be put into a sentence."""

    def __init__(self, most: int) -> None:
        super().__init__(f"it is larger than {most:,} bytes")


def with_generators_read(value: object, most: int) -> Any:
    """Return the value with each generator read into a list. Raises TooLarge as soon as they pass `most` bytes."""
    room = most

    def read(items: Any) -> object:
        nonlocal room
        if not isinstance(items, Iterator):
            return items
        texts = []
        for item in items:
            before = room
            texts.append(text := dumps(replace_generators(item, read)))  # now: the object may be reused
            if (room := before - len(text) - 1) < 0:
                raise TooLarge(most)
        return list(loads(f"[{','.join(texts)}]"))

    return replace_generators(value, read)


def replace_generators(value: object, read: Callable[[Any], object]) -> Any:
    """Return the value with each iterator in it, plain or async, replaced by what `read` returns for it."""

    def walk(part: Any) -> Any:
        if _is_ordinary(part):
            return part
        if isinstance(part, Iterator | AsyncIterator):
            return read(part)
        if isinstance(part, dict):
            return {key: walk(item) for key, item in part.items()}
        if isinstance(part, list | tuple):
            items = [walk(item) for item in part]
            return part if all(new is old for new, old in zip(items, part, strict=True)) else items
        for name in _field_names(part):
            if (item := walk(old := getattr(part, name, None))) is not old:
                object.__setattr__(part := copy.copy(part), name, item)
        return part

    return walk(value)


def _is_ordinary(value: object) -> bool:
    """Return True if a quick test shows that the value holds no generator."""
    if value is None or type(value) in (str, int, float):
        return True
    try:
        orjson.dumps(value)
    except TypeError:
        return False
    return True


def _field_names(value: object) -> list[str]:
    if isinstance(value, BaseModel):
        return list(vars(value))
    return [field.name for field in fields(value)] if is_dataclass(value) and not isinstance(value, type) else []


def limited_json(value: object, most: int) -> Json:
    """Return `plain(value)`. Raises ValueError if the value is not JSON or is larger than `most` bytes."""
    if value is None:
        return None
    try:
        value = plain(with_generators_read(value, most))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if len(dumps(value).encode()) > most:
        raise TooLarge(most)
    return value


def run_option(name: str, value: object, limits: Limits) -> Json:
    """Return a run's `subject` or first `state` as it is stored. Raises ConfigError."""
    try:
        return limited_json(value, limits.state_bytes)
    except TooLarge as error:
        raise ConfigError(f"`{name}` cannot be stored with the run: {error} (the limit state_bytes).") from None
    except ValueError as error:
        raise ConfigError(f"`{name}` is stored with the run, so it must be JSON: {error}") from None


def require_prompt_fits(prompt: str, limits: Limits) -> None:
    """Raise ConfigError if the prompt is too large."""
    most = limits.prompt_bytes
    if len(prompt) > most or (len(prompt) > most // 4 and len(prompt.encode(errors="replace")) > most):
        raise ConfigError(f"The prompt is larger than {most:,} bytes (the limit prompt_bytes).")


def merged_state(
    present: JsonObject, before: JsonObject, after: JsonObject, limits: Limits
) -> tuple[JsonObject | None, str | None]:
    """Merge one call's changes into the run's state, so that concurrent calls keep each other's changes.

    Returns the new state (None if nothing changed), and a message about any change that could not be kept.
    """
    if not after and not before:
        return None, None
    state = {key: value for key, value in present.items() if key in after or key not in before}
    most, problems = limits.state_bytes, []
    size = len(dumps(state).encode())
    for key, value in after.items():
        try:
            entry = plain(
                to_jsonable_python({key: with_generators_read(value, most)}, fallback=repr, inf_nan_mode="strings")
            )
            ((name, stored),) = entry.items()
            if name in before and before[name] == stored:
                continue
            growth = len(dumps(entry).encode()) - (len(dumps({name: state[name]}).encode()) if name in state else 1)
            if growth > 0 and size + growth > most:
                raise TooLarge(most)
            state[name], size = stored, size + growth
        except TooLarge:
            problems.append(f"ctx.state[{key!r:.80}] was not kept: the state would pass {most:,} bytes (state_bytes).")
        except Exception as error:  # a generator or a `repr` may raise anything
            problems.append(f"ctx.state[{key!r:.80}] was not kept: it is not JSON ({type(error).__name__}: {error}).")
    return None if state == present else state, "\n".join(problems) or None


def shortened(text: str, limits: Limits, secrets: Secrets) -> str:
    """Return an error's text, without its middle if it is too long. Secrets are masked first, so none is cut in two."""
    most = limits.error_characters
    if len(text) <= most or len(text := secrets.scrub(well_formed(text))) <= most:
        return text
    gap = f"\n[Shortened from {len(text):,} characters]\n"
    kept = max(0, most - len(gap)) // 2
    return text[:kept] + gap + text[len(text) - kept :]
