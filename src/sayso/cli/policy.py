"""`sayso policy`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from sayso.cli.console import AsJson, emit, note, open_project, out, principal_for, progress, table
from sayso.cli.text import count, line
from sayso.core.errors import ConfigError, nearest
from sayso.core.operation import LOCAL
from sayso.core.threads import block
from sayso.policy import Rule
from sayso.project import Project
from sayso.project.project import KEYS, read_rules
from sayso.project.tables import checked, read_toml, within
from sayso.runtime.config import STORED
from sayso.runtime.replay import Replay
from sayso.services import replay as replay_service
from sayso.services import rules

app = typer.Typer()


@app.command()
def replay(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A whole sayso.toml, or only its [[rules]].")],
    add: Annotated[bool, typer.Option("--add", help="Keep the rules of sayso.toml, and add those of FILE.")] = False,
    history: Annotated[bool, typer.Option("--history", help="Compare with what really happened instead.")] = False,
    limit: Annotated[int, typer.Option(metavar="N", min=0, help="List this many calls. --json has all.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Judge the recorded calls by the rules in FILE, and list what would change.

    The rules in FILE take the place of those in sayso.toml. Stored rules stay in force, as they would if you made that
    edit. They are compared with the rules in force, so only what this edit changes is listed. If they are the rules in
    force, they are compared with what really happened. Nothing runs, and the rules are not stored.
    """
    with open_project(create=False, lists=True) as project:
        principal, proposed = principal_for(project.runtime), _rules_in(file, project)
        present = block(rules.in_force(project, principal))
        with progress("Replaying") as advance:
            result = block(
                replay_service.of_file_rules(project, principal, proposed, add=add, history=history, progress=advance)
            )
    outcome, history = result.replay, result.against_history
    for label in outcome.unmatched:
        note(f"The rule {line(label)} matches no tool.")
    if as_json:
        emit(outcome)
        return
    stored = sum(rule.origin == STORED for rule in present)
    own = f"{'beside' if add else 'in place of'} the {len(present) - stored} in sayso.toml"
    out(f"With {count(len(proposed), 'rule')} from {file} {own}" + (f", and {stored} stored:" if stored else ":"))
    _show(outcome, limit)
    note(f"That is compared with {'what really happened' if history else 'what the rules in force would do'}.")


def _rules_in(file: Path, project: Project) -> list[Rule]:
    with within(file):
        tables = checked(read_toml(file), KEYS)
        proposed, sources = read_rules(tables, file.name), {LOCAL, *project.kinds, *tables.get("sources", ())}
        for rule in proposed:
            if rule.source not in sources and rule.source not in tables.get("plugins", ()):
                raise ConfigError(
                    f"The rule {rule.label} names no source of this project.{nearest(rule.source.lower(), sources)}"
                )
    return proposed


def _show(outcome: Replay, limit: int) -> None:
    out(outcome.summary)
    for why, number in outcome.skipped.items():
        out(f"Other calls that were not judged, because {why}: {number:,}.")
    if not outcome.changes:
        return
    out()
    kinds = Counter((each.tool, each.before, each.after, each.rule) for each in outcome.changes)
    table(("calls", "tool", "was", "would be", "by rule"), [(f"{n:,}", *kind) for kind, n in kinds.most_common()])
    if newest := outcome.changes[::-1][:limit]:
        out(f"\nThe newest {len(newest):,}:" if len(outcome.changes) > limit else "")
        table(
            ("call", "was", "would be", "why"), [(each.call, each.before, each.after, each.reason) for each in newest]
        )
