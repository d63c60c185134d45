"""`sayso tools classify`."""

from typing import Annotated

import typer

from sayso.cli.console import AsJson, done, note, open_project, principal_for, table
from sayso.cli.options import SourceName, Yes, named
from sayso.cli.prompts import confirm
from sayso.cli.text import brief, count
from sayso.core.threads import block
from sayso.core.values import Severity
from sayso.services import sources


def classify(
    source: SourceName,
    only: Annotated[str | None, named("S", "Only the tools for which this severity is suggested.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the suggestions.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Give a source's unclassified tools the severities that its own hints suggest.

    Each tool gets an exact rule. Tools that are held, or have no hints, stay unclassified.
    """
    wanted = [Severity(only)] if only else list(Severity)
    with open_project(create=not dry_run, lists=True) as project:
        principal = principal_for(project.runtime)
        tools = {tool.operation: tool for tool in block(sources.unclassified(project, principal, source))}
        suggested = {name: tool.suggested_severity for name, tool in tools.items()}
        chosen = {name: severity for name, severity in suggested.items() if severity and severity in wanted}
        if chosen and not as_json:
            rows = [(name, severity, brief(tools[name].description, 70)) for name, severity in chosen.items()]
            table(("tool", "suggested", "description"), rows)
        if applied := bool(chosen) and not dry_run:
            confirm(f"These are the server's own claims. Classify {count(len(chosen), 'tool')} so?", yes=yes or as_json)
            block(sources.classify(project, principal, source, chosen))
    if left := [name for name in tools if name not in chosen]:
        note(f"That leaves {count(len(left), 'tool')} unclassified. `sayso tools list {source}` has their commands.")
    said = f"Classified {count(len(chosen), 'tool')} of {source}." if applied else "Nothing was classified."
    done(as_json, {"source": source, "severities": chosen, "left": left, "classified": applied}, said)
