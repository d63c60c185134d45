"""What a change of rules would have done to the recorded calls. Nothing runs, and nothing is stored."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime

from sayso.core.calls import plain_summary
from sayso.core.errors import NotFound, nearest
from sayso.policy import Rule
from sayso.project import Project
from sayso.runtime.config import STORED
from sayso.runtime.replay import Effect, EffectChange, Progress, Replay, areplay
from sayso.services import rules
from sayso.services.principal import Principal

CHANGES_SHOWN = 100


@dataclass(frozen=True, kw_only=True)
class EffectChangeView(EffectChange):
    """A call that the rules in force treat as `before`, and the changed rules as `after`."""

    summary: str
    user: str | None
    requested_at: datetime


@dataclass(frozen=True, kw_only=True)
class ReplayView:
    """What would change. `changes` has the latest 100 calls, and `counts` covers all of them."""

    summary: str
    calls: int
    counts: dict[Effect, int]
    changes: list[EffectChangeView]
    skipped: dict[str, int]
    unmatched: list[str]


@dataclass(frozen=True)
class FileReplay:
    replay: Replay
    against_history: bool
    """True if the rules were compared with what really happened, and not with the rules in force."""


async def of_stored_rules(
    project: Project,
    principal: Principal,
    *,
    put: Sequence[Rule] = (),
    add: Sequence[Rule] = (),
    remove: Collection[str] = (),
) -> ReplayView:
    """Replay a change to the stored rules. `remove` has ids or labels. A rule in `put` replaces those of its label."""
    in_force = await rules.in_force(project, principal)
    for rule in (*put, *add):
        rules.require_valid_target(project, principal, rule)
    stored = await project.runtime.admin.astored_rules()
    names = {*stored, *(rule.label for rule in stored.values())}
    for name in remove:
        if name not in names:
            raise NotFound(f"No rule is stored as {name[:300]!r}.{nearest(name[:300], names)}")
    gone = {*remove, *(rule.label for rule in put)}
    gone_labels = gone - stored.keys()  # an id can equal a label, and then it names only its own rule
    kept = [rule for rule in in_force if rule.origin != STORED]
    kept += [rule for rule_id, rule in stored.items() if rule_id not in gone and rule.label not in gone_labels]
    replay = await areplay(project.runtime, [*kept, *put, *add], baseline=in_force)
    latest = replay.changes[-CHANGES_SHOWN:][::-1]
    return ReplayView(
        summary=replay.summary,
        calls=replay.calls,
        counts=replay.counts,
        changes=await asyncio.to_thread(lambda: [_with_call(project, change) for change in latest]),
        skipped=replay.skipped,
        unmatched=replay.unmatched,
    )


def _with_call(project: Project, change: EffectChange) -> EffectChangeView:
    call = project.runtime.get_call(change.call)
    summary = call.summary or plain_summary(call.tool, call.arguments if isinstance(call.arguments, dict) else {})
    return EffectChangeView(**asdict(change), summary=summary, user=call.user, requested_at=call.requested_at)


async def of_file_rules(
    project: Project,
    principal: Principal,
    proposed: Sequence[Rule],
    *,
    add: bool = False,
    history: bool = False,
    progress: Progress | None = None,
) -> FileReplay:
    """Replay rules that take the place of those in `sayso.toml`, or with `add` join them. Stored rules stay in force.

    They are compared with the rules in force. With `history`, or if they are the rules in force, they are compared
    with what really happened.
    """
    in_force = await rules.in_force(project, principal)
    changed = [*proposed, *(rule for rule in in_force if add or rule.origin == STORED)]
    history = history or set(changed) == set(in_force)
    replay = await areplay(project.runtime, changed, progress, baseline=None if history else in_force)
    return FileReplay(replay, history)
