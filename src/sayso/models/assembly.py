"""Puts a turn's calls together from their pieces, or finds that this cannot be done safely.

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

MAY_BE_ONE = "of two calls of one tool, one may be only the start of the other. Send such calls in separate replies"


class Unplaceable(Exception):
    """A piece belongs to no call, or could belong to several. The text says which, and quotes nothing."""


@dataclass(slots=True)
class Delta:
    """One entry of a Chat Completions chunk's `tool_calls`."""

    index: int | None
    id: str
    name: str
    arguments: str
    fields: JsonObject


class DeltaJoiner:
    """Finds the call of each delta. It works on a finished stream, so that it can look ahead."""

    def __init__(self, deltas: Sequence[Delta]) -> None:
        self._deltas = deltas
        self._last_use = {label: at for at, delta in enumerate(deltas) for label in _labels(delta)}
        self._calls: list[Part] = []
        self._by_label: dict[Hashable, Part] = {}
        self._first_delta: dict[Part, Delta] = {}
        self._unfinished: list[Part] = []
        self._groups: dict[Hashable, Part] = {}
        self._labels_change = False
        """A call went on under a new id and index, so those do not tell this server's calls apart."""

    def calls(self) -> list[Part]:
        """The calls in the order in which they began, copies included. Raises Unplaceable."""
        for at, delta in enumerate(self._deltas):
            if delta.name:
                call = self._continued_by(delta, at) or self._begin(delta)
                self._by_label |= dict.fromkeys(_labels(delta), call)
            elif delta.arguments or delta.id or delta.fields:
                call = self._owner_of(delta)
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
        """Where labels change within a call, a call with labels of its own may still be a copy."""
        filled = {call.name: call.group for call in self._calls if call.pieces}
        for call in self._calls:
            call.group = filled.get(call.name, call.group)

    def _labelled(self, delta: Delta) -> Part | None:
        return next((self._by_label[label] for label in _labels(delta) if label in self._by_label), None)

    def _continued_by(self, delta: Delta, at: int) -> Part | None:
        """The call that a delta with a name goes on with, or None if the delta begins one."""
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
        """A new call. It joins the group of an earlier one of its name, unless their ids and indexes differ."""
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

    def _owner_of(self, delta: Delta) -> Part:
        """The call of a delta without a name."""
        by_id, by_index = self._by_label.get(("id", delta.id)), self._by_label.get(("index", delta.index))
        if by_id and by_index and by_id is not by_index and (delta.index, delta.id) not in self._by_label:
            raise Unplaceable("a piece has one call's id and another's index")
        if call := self._labelled(delta):
            return call
        if not self._calls:
            call = self._begin(delta)  # its name may follow
            self._by_label |= dict.fromkeys(_labels(delta), call)
            return call
        latest = self._calls[-1]
        self._unfinished = [call for call in self._unfinished if call is latest or not is_whole(call)]
        if len(self._unfinished) > 1 and delta.arguments:
            raise Unplaceable("a piece could belong to several calls")
        if _labels(delta) and delta.arguments.strip() and is_whole(latest) and not loads(latest.text):
            raise Unplaceable("a piece belongs to no call")  # or to one whose first piece was lost
        self._labels_change = self._labels_change or bool(delta.id)
        return latest


def _labels(delta: Delta) -> list[Hashable]:
    """What a delta's call can be looked up by, the most exact first."""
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
    """The calls without placeholders and copies, each with its arguments once. Raises Unplaceable."""
    groups: dict[Hashable, list[tuple[Part, JsonObject | None]]] = {}
    group_sizes = Counter(map(_group_of, calls))
    last_filled = {call.name: at for at, call in enumerate(calls) if call.pieces}
    for at, call in enumerate(calls):
        if not call.name and streamed:
            raise Unplaceable("a call has no name")
        key = _group_of(call)
        if streamed and not call.pieces and group_sizes[key] == 1 and last_filled.get(call.name, at) > at:
            key = _group_of(calls[last_filled[call.name]])  # it announced a call that came under other labels
        groups.setdefault(key, []).append((call, _settle_arguments(call)))
    kept = {call for group in groups.values() for call in _without_copies(group)}
    if streamed and len(kept) > 1 and any(value is None for group in groups.values() for _, value in group):
        raise Unplaceable("one of several calls has arguments that are not a JSON object")
    distinct = [call for call in calls if call in kept]
    if streamed and len(distinct) > 1:
        values = [(call.name, value) for group in groups.values() for call, value in group if call in kept]
        if {name for name, value in values if value} & {name for name, value in values if not value}:
            raise Unplaceable(MAY_BE_ONE)
        _refuse_growth(distinct)
    return distinct


def _refuse_growth(calls: Sequence[Part]) -> None:
    """Some servers send the arguments so far as a whole object each time. Only ids tell that from several calls."""
    latest: dict[str, Part] = {}
    for call in calls:
        before, latest[call.name] = latest.get(call.name), call
        if before and (not (before.id and call.id) or _group_of(before) == _group_of(call)):
            early, late = _object_in(before.text), _object_in(call.text)
            if early and early != late and _is_start_of(early, late):
                raise Unplaceable(MAY_BE_ONE)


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
    """Of calls that may be one and the same, the first with each set of arguments. Empty ones count only alone."""
    leader = group[0][0]
    if len(group) == 1:
        return [leader]
    firsts: dict[str, Part] = {}
    for call, value in [each for each in group if each[1] != {}] or group:
        firsts.setdefault(call.text if value is None else fingerprint(value), call)
    calls = list(firsts.values())
    calls[0].id, calls[0].fields = calls[0].id or leader.id, calls[0].fields or leader.fields
    return calls


def _settle_arguments(call: Part) -> JsonObject | None:
    """Takes `{}` and copies out of a call's text. Returns its arguments, or None if they are not a JSON object."""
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
        raise Unplaceable("a call has two different sets of arguments")
    text, value = filled[0]
    call.pieces = [text]
    return value


def _object_in(text: str) -> JsonObject | None:
    with suppress(ValueError):
        if isinstance(value := loads(text), dict):
            return value
    return None


def _split_values(text: str) -> list[str]:
    """The text of each JSON value in a row of them. Empty if the text is anything else."""
    decoder, values, start = json.JSONDecoder(), [], 0
    try:
        while start < len(text):
            end = start + 1 if text[start].isspace() else decoder.raw_decode(text, start)[1]
            values.append(text[start:end])
            start = end
    except (ValueError, RecursionError):
        return []
    return [value for value in values if not value.isspace()]
