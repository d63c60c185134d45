"""How a remote source's tools differ from the definitions that were accepted."""

import difflib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sayso.core.json import JsonObject, fingerprint
from sayso.core.operation import Operation
from sayso.core.secrets import Secrets


@dataclass(frozen=True)
class PinChange:
    """How a remote tool differs from what was accepted."""

    tool: str
    kind: str
    """`new`, `changed` or `removed`."""
    diff: str


@dataclass(frozen=True)
class PinReview:
    """What accepting a source would change. `digest` names exactly the definitions that were shown."""

    source: str
    changes: list[PinChange]
    digest: str


def digest_of(operations: Sequence[Operation]) -> str:
    return fingerprint({operation.name: operation.definition for operation in operations})


def review(
    source: str, operations: Sequence[Operation], pinned: Mapping[str, JsonObject], secrets: Secrets
) -> PinReview:
    """Compares a source's present tools with its pins."""
    present = {operation.name: operation.definition for operation in operations}
    unchanged = {operation.name for operation in operations if operation.matches(pinned.get(operation.name))}
    changes = []
    for name in sorted({*present, *pinned} - unchanged):
        if (old := pinned.get(name)) != (new := present.get(name)):
            kind = "removed" if not new else "changed" if old else "new"
            changes.append(PinChange(f"{source}.{name}", kind, secrets.scrub(_diff(old, new))))
    return PinReview(source, changes, digest_of(operations))


def _diff(old: JsonObject | None, new: JsonObject | None) -> str:
    """Returns a unified diff. All but ASCII is escaped, so that no character is invisible to the reviewer."""
    before, after = (json.dumps(each, indent=2, sort_keys=True).splitlines() if each else [] for each in (old, new))
    return "\n".join(difflib.unified_diff(before, after, "accepted", "now", lineterm=""))
