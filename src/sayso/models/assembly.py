"""Assembling a reply's tool calls from streamed pieces, or finding that this cannot be done safely.

Compatible servers give one call a new id or index on each piece, send it twice, send `{}` before its arguments or a
copy after them. Read naively, such a call runs with its defaults, or twice.
"""

import json
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sayso.core.json import Json, JsonObject, fingerprint, loads
from sayso.models.parts import Part

POSSIBLE_PARTIAL_CALL = (
    "of two calls of one tool, one may be only the start of the other. Send such calls in separate replies"
)


class AssemblyError(Exception):
    """A piece belongs to no call, or could belong to several. The message says which, and quotes no content."""


@dataclass(slots=True)
class Delta:
    """One entry of a Chat Completions chunk's `tool_calls`."""

    index: int | None
    id: str
    name: str
    arguments: str
    fields: JsonObject


class DeltaJoiner:
    """Assigns each delta to a call. It works on a finished stream, so that it can look ahead.

    A delta's "labels" are its id and its index, by which it names its call.
    """

    def __init__(self, deltas: Sequence[Delta]) -> None:
        self._deltas = deltas
        self._last_use = {label: at for at, delta in enumerate(deltas) for label in _labels(delta)}
        self._calls: list[Part] = []
        self._by_label: dict[Hashable, Part] = {}
        self._first_delta: dict[Part, Delta] = {}
        self._unfinished: list[Part] = []
        self._groups: dict[Hashable, Part] = {}
        self._labels_change = False
        """True once a call has continued under a new id and index: labels do not tell this server's calls apart."""

    def calls(self) -> list[Part]:
        """Return the calls in the order in which they began, copies included. Raises AssemblyError."""
        for at, delta in enumerate(self._deltas):
            if delta.name:
                call = self._continued_by(delta, at) or self._begin(delta)
                self._by_label |= dict.fromkeys(_labels(delta), call)
            elif delta.arguments or delta.id or delta.fields:
                call = self._call_of_nameless(delta)
            else:
                continue
            call.id = call.id or delta.id
            call.fields |= delta.fields
            if delta.arguments:
                call.pieces.append(delta.arguments)
        if self._labels_change:
            self._group_by_name()
        at_index: dict[int | None, list[Part]] = {}
        for call in self._calls:
            at_index.setdefault(self._first_delta[call].index, []).append(call)
        for calls in at_index.values():
            _refuse_growth(calls)
        return self._calls

    def _group_by_name(self) -> None:
        """Group calls by tool. If labels change within a call, a call with its own labels may still be a copy."""
        filled = {call.name: call.group for call in self._calls if call.pieces}
        for call in self._calls:
            call.group = filled.get(call.name, call.group)

    def _labelled(self, delta: Delta) -> Part | None:
        return next((self._by_label[label] for label in _labels(delta) if label in self._by_label), None)

    def _continued_by(self, delta: Delta, at: int) -> Part | None:
        """Return the call that a delta with a name continues, or None if the delta begins a new call."""
        call = self._labelled(delta) if _labels(delta) else self._calls[-1] if self._calls else None
        if call is None:
            return None
        first = self._first_delta[call]
        same_labels = delta.index in (None, first.index) and delta.id in ("", call.id)
        if same_labels and not call.name:
            call.name = delta.name
        elif same_labels and delta.name != call.name and call.id and not call.pieces:
            call.name = delta.name if delta.name.startswith(call.name) else call.name + delta.name
        elif delta.name != call.name:
            return None
        elif same_labels:
            return None if is_whole(call) and not delta.id else call
        else:
            own_labels = set(_labels(first)) - set(_labels(delta))
            comes_again = any(self._last_use[label] > at for label in own_labels)
            if comes_again or not (call.pieces and delta.arguments) or is_whole(call):
                return None
        return call

    def _begin(self, delta: Delta) -> Part:
        """Start a call. It joins the group of an earlier call of the tool, unless their ids and indexes differ."""
        call = Part("call", name=delta.name)
        labels: list[Hashable] = [*_labels(delta), "no id" if delta.id else "any"]
        twin = next((self._groups[key] for label in labels if (key := (delta.name, label)) in self._groups), None)
        call.group = twin.group if twin else len(self._calls)
        for label in (*_labels(delta), "any", *(() if delta.id else ("no id",))):
            self._groups[delta.name, label] = call
        self._calls.append(call)
        self._unfinished.append(call)
        self._first_delta[call] = delta
        return call

    def _call_of_nameless(self, delta: Delta) -> Part:
        """Return the call that a delta without a name belongs to."""
        by_id, by_index = self._by_label.get(("id", delta.id)), self._by_label.get(("index", delta.index))
        if by_id and by_index and by_id is not by_index and (delta.index, delta.id) not in self._by_label:
            raise AssemblyError("a piece has one call's id and another's index")
        if call := self._labelled(delta):
            return call
        if not self._calls:
            call = self._begin(delta)  # its name may follow
            self._by_label |= dict.fromkeys(_labels(delta), call)
            return call
        latest = self._calls[-1]
        self._unfinished = [call for call in self._unfinished if call is latest or not is_whole(call)]
        if len(self._unfinished) > 1 and delta.arguments:
            raise AssemblyError("a piece could belong to several calls")
        if _labels(delta) and delta.arguments.strip() and is_whole(latest) and not loads(latest.text):
            raise AssemblyError("a piece belongs to no call")  # or to a call whose first piece was lost
        self._labels_change = self._labels_change or bool(delta.id)
        return latest


def _labels(delta: Delta) -> list[Hashable]:
    """Return the keys by which a delta's call can be looked up, the most exact first."""
    if delta.index is None:
        return [("id", delta.id)] if delta.id else []
    index = ("index", delta.index)
    return [(delta.index, delta.id), ("id", delta.id), index] if delta.id else [index]


def is_whole(call: Part) -> bool:
    """Whether the arguments so far are one JSON object."""
    if not call.pieces or call.pieces[-1].rstrip()[-1:] not in "}":
        return False
    return _object_in(call.text) is not None


def distinct_calls(calls: Sequence[Part], *, streamed: bool) -> list[Part]:
    """Return the calls without placeholders and copies, each with its arguments once. Raises AssemblyError."""
    groups: dict[Hashable, list[tuple[Part, JsonObject | None]]] = {}
    group_sizes = Counter(map(_group_of, calls))
    last_filled = {call.name: at for at, call in enumerate(calls) if call.pieces}
    for at, call in enumerate(calls):
        if not call.name and streamed:
            raise AssemblyError("a call has no name")
        key = _group_of(call)
        if streamed and not call.pieces and group_sizes[key] == 1 and last_filled.get(call.name, at) > at:
            key = _group_of(calls[last_filled[call.name]])  # a placeholder for a call that came under other labels
        groups.setdefault(key, []).append((call, _normalize_arguments(call)))
    kept = {call for group in groups.values() for call in _without_copies(group)}
    if streamed and len(kept) > 1 and any(value is None for group in groups.values() for _, value in group):
        raise AssemblyError("one of several calls has arguments that are not a JSON object")
    distinct = [call for call in calls if call in kept]
    if streamed and len(distinct) > 1:
        values = [(call.name, value) for group in groups.values() for call, value in group if call in kept]
        if {name for name, value in values if value} & {name for name, value in values if not value}:
            raise AssemblyError(POSSIBLE_PARTIAL_CALL)
        _refuse_growth(distinct)
    return distinct


def _refuse_growth(calls: Sequence[Part]) -> None:
    """Raise AssemblyError if a call could be an unfinished version of the next call of its tool.

    Some servers send the arguments so far as a whole object each time. Only ids tell that from several calls.
    """
    latest: dict[str, Part] = {}
    for call in calls:
        before, latest[call.name] = latest.get(call.name), call
        if before and (not (before.id and call.id) or _group_of(before) == _group_of(call)):
            early, late = _object_in(before.text), _object_in(call.text)
            if early and early != late and _is_start_of(early, late):
                raise AssemblyError(POSSIBLE_PARTIAL_CALL)


def _is_start_of(early: Json, late: Json) -> bool:
    """Whether `early` could be `late`, cut short and closed."""
    while True:
        if isinstance(early, list) and isinstance(late, list):
            early, late = dict(enumerate(early)), dict(enumerate(late))
        if not (isinstance(early, dict) and isinstance(late, dict)):
            return isinstance(early, str) == isinstance(late, str) and str(late).startswith(str(early))
        if not early.keys() <= late.keys():
            return False
        changed = [key for key in early if early[key] != late[key]]
        if len(changed) != 1:
            return not changed
        early, late = early[changed[0]], late[changed[0]]


def _group_of(call: Part) -> Hashable:
    return call.group if call.group is not None else (call.id, call.name) if call.id else call


def _without_copies(group: Sequence[tuple[Part, JsonObject | None]]) -> list[Part]:
    """Return the group's first call with each set of arguments. A call without arguments counts only alone."""
    leader = group[0][0]
    if len(group) == 1:
        return [leader]
    firsts: dict[str, Part] = {}
    for call, value in [each for each in group if each[1] != {}] or group:
        firsts.setdefault(call.text if value is None else fingerprint(value), call)
    calls = list(firsts.values())
    calls[0].id, calls[0].fields = calls[0].id or leader.id, calls[0].fields or leader.fields
    return calls


def _normalize_arguments(call: Part) -> JsonObject | None:
    """Remove `{}` and copies from a call's text. Return the arguments, or None if they are not a JSON object."""
    text = call.text
    if not text.strip():
        return {}
    if (value := _object_in(text)) is not None:
        return value
    objects = [(part, _object_in(part)) for part in _split_values(text)]
    if not objects or any(value is None for _, value in objects):
        return None
    filled = [each for each in objects if each[1]] or objects
    if len({fingerprint(value) for _, value in filled}) > 1:
        raise AssemblyError("a call has two different sets of arguments")
    text, value = filled[0]
    call.pieces = [text]
    return value


def _object_in(text: str) -> JsonObject | None:
    with suppress(ValueError):
        if isinstance(value := loads(text), dict):
            return value
    return None


def _split_values(text: str) -> list[str]:
    """Split concatenated JSON values into the text of each. Empty if the text is anything else."""
    decoder, values, start = json.JSONDecoder(), [], 0
    try:
        while start < len(text):
            end = start + 1 if text[start].isspace() else decoder.raw_decode(text, start)[1]
            values.append(text[start:end])
            start = end
    except (ValueError, RecursionError):
        return []
    return [value for value in values if not value.isspace()]
