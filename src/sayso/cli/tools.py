"""`sayso tools`."""

from typing import Annotated, Any

import typer

from sayso.cli import rules, tool_output
from sayso.cli.classify import classify
from sayso.cli.console import AsJson, done, emit, note, open_project, out, principal_for, table
from sayso.cli.options import SourceName, Yes, named
from sayso.cli.prompts import confirm
from sayso.cli.text import brief, count, line
from sayso.core.diffs import changed_words
from sayso.core.errors import ConfigError, nearest
from sayso.core.threads import block
from sayso.core.values import Severity
from sayso.policy import Rule
from sayso.project import Project
from sayso.project.checks import classifying_command
from sayso.runtime.config import STORED
from sayso.services import rules as rule_service
from sayso.services import sources, tools
from sayso.services.rules import Amendment
from sayso.services.tool_info import ToolInfo
from sayso.services.tools import ToolListing

app = typer.Typer()
RuleId = Annotated[str | None, typer.Option("--id", help="Which rule, if several are stored for the pattern.")]
Pattern = Annotated[str, typer.Argument(metavar="PATTERN", help='An operation\'s name, or a glob such as "get_*".')]


@app.command("list")
def list_tools(
    source: Annotated[str | None, typer.Argument(metavar="SOURCE", help="Only this source's.")] = None,
    agent: Annotated[str | None, named("A", "Only those that this agent is given.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the tools, with those that are unclassified or held, and the sources that are down."""
    with open_project(create=False, lists=True) as project:
        listing = block(tools.listing(project, principal_for(project.runtime), source=source, agent=agent))
    if as_json:
        emit([tool_output.summary(tool) for tool in listing.tools])
    else:
        headings = ("tool", "state", "severity", "tiers", "approval", "description")
        table(headings, map(_row, listing.tools), empty="There are no tools. `sayso new tool NAME` adds one.")
        _advise(listing.tools)
    _note_outages(listing)


def _row(tool: ToolInfo) -> tuple[object, ...]:
    return (
        tool.name,
        tool.state,
        tool.severity or (tool.suggested_severity and f"({tool.suggested_severity}?)"),
        ",".join(tool_output.granted_tiers(tool)),
        tool.severity and tool.approval,
        brief(tool.description.strip().partition("\n")[0], 50),
    )


def _advise(listed: list[ToolInfo]) -> None:
    """Print what to do about the tools that cannot be called."""
    held = dict.fromkeys(tool.source for tool in listed if tool.state == "held")
    suggesting = dict.fromkeys(t.source for t in listed if t.state == "unclassified" and t.suggested_severity)
    advice = {
        "Unclassified tools never run. A severity here is only what the server's own hints suggest:": [
            classifying_command(tool.resolved.operation) for tool in listed if tool.severity is None
        ],
        "To take all of a source's suggestions at once:": [f"sayso tools classify {each}" for each in suggesting],
        "Held tools are new or changed, and wait for your review:": [f"sayso tools accept {each}" for each in held],
        "Faulty tools are denied until their rules are fixed:": [tool.fault for tool in listed if tool.fault],
    }
    for title, lines in advice.items():
        if lines:
            out("\n  ".join([f"\n{title}", *map(line, lines)]))


def _note_outages(listing: ToolListing) -> None:
    for source, why in listing.down.items():
        note(f"The tools of {source} are left out, as it is down. {line(why)}")


@app.command()
def inspect(
    source: SourceName,
    for_tool: Annotated[str | None, named("NAME", "Explain this tool in full.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a source's rules: which won, which lost, and the verdict for each tier."""
    with open_project(create=False, lists=True) as project:
        principal = principal_for(project.runtime)
        listing = block(tools.listing(project, principal, source=source))
        in_force = block(rule_service.in_force(project, principal, source))
        chosen = [tool for tool in listing.tools if for_tool in (None, tool.operation, tool.name)]
        if for_tool and not chosen:
            chosen = [block(tools.preview(project, principal, source, for_tool))]
            hint = nearest(for_tool, (tool.operation for tool in listing.tools))
            note(f"{source} has no tool {for_tool!r} now.{hint} This is what its rules would say of one.")
    if as_json:
        explained = [tool_output.explanation(tool) for tool in chosen]
        emit(explained[0] if for_tool else explained)
    elif for_tool:
        tool_output.show_tool(chosen[0])
    else:
        tool_output.show_rules(in_force)
        out()
        tool_output.show_verdicts(chosen)
    _note_outages(listing)


def _switch(name: str, text: str) -> Any:
    return typer.Option(f"--{name}/--no-{name}", help=text, show_default=False)


@app.command()
def set_operation(
    source: SourceName,
    pattern: Pattern,
    match: Annotated[str | None, named("exact|glob", "By default, a glob if the pattern has * or ?.")] = None,
    severity: Annotated[str | None, named("S", f"One of {', '.join(Severity)}.")] = None,
    tier_grants: Annotated[str | None, named("A,B", "Who may call. By default, all that the severity allows.")] = None,
    requires_approval: Annotated[
        bool | None, _switch("requires-approval", "Require approval for every call, or waive it.")
    ] = None,
    separate_approver: Annotated[bool | None, _switch("separate-approver", "The requester cannot approve.")] = None,
    deny_when: Annotated[str | None, named("CEL", "Deny the calls for which this holds.")] = None,
    approve_when: Annotated[str | None, named("CEL", "Require approval for the calls for which this holds.")] = None,
    limit: Annotated[list[str] | None, typer.Option(metavar="KEYS", help="Such as max=30,per=1m. Repeatable.")] = None,
    idempotent: Annotated[bool | None, _switch("idempotent", "An interrupted call may be repeated.")] = None,
    untrusted: Annotated[bool | None, _switch("untrusted", "A stranger may have written its results.")] = None,
    after_untrusted: Annotated[str | None, named("ask|allow", "What a call needs after untrusted content.")] = None,
    repeats: Annotated[str | None, named("hold|allow", "For a write that a model asks for twice in a row.")] = None,
    errors: Annotated[str | None, named("uncertain|certain", "With certain, its errors mean nothing changed.")] = None,
    timeout: Annotated[str | None, named("TIME", "Such as 30s or 5m.")] = None,
    add: Annotated[bool, typer.Option("--add", help="Store it beside the pattern's other rules.")] = False,
    rule_id: RuleId = None,
    replace: Annotated[bool, typer.Option("--replace", help="Keep nothing of the rule that is stored now.")] = False,
    as_json: AsJson = False,
) -> None:
    """Store a rule for one operation, or for all that a glob matches.

    If a rule is stored for that pattern already, its restrictions stay unless you name them or pass --replace. All that
    is kept or dropped is printed.
    """
    keys: dict[str, Any] = {
        "severity": severity,
        "tier_grants": tier_grants,
        "requires_approval": requires_approval,
        "separate_approver": separate_approver,
        "deny_when": deny_when,
        "approve_when": approve_when,
        "limits": [rules.limit_keys(each) for each in limit] if limit else None,
        "idempotent": idempotent,
        "untrusted": untrusted,
        "after_untrusted": after_untrusted,
        "repeats": repeats,
        "errors": errors,
        "timeout": timeout,
    }
    if not (given := {key: value for key, value in keys.items() if value is not None}):
        raise ConfigError(f"The rule would say nothing. Give it a --severity: {', '.join(Severity)}.")
    if add and (replace or rule_id):
        raise ConfigError("--add makes a new rule, so it goes with neither --replace nor --id.")
    source, pattern = source.strip(), pattern.strip()
    if match:
        given["match"] = match
    with open_project() as project:
        principal = principal_for(project.runtime)
        if add:
            stored = Amendment(Rule(source=source, operation=pattern, **given, origin=STORED), kept={}, dropped={})
            block(rule_service.add(project, principal, stored.rule))
        else:
            amend = rule_service.amend(project, principal, source, pattern, given, rule_id=rule_id, keep=not replace)
            stored = block(amend)
        _report_rule(project, stored, as_json)


def _report_rule(project: Project, stored: Amendment, as_json: bool) -> None:
    """Print the rule that was stored, its effect on the tools that it matches, and anything surprising."""
    rule, listing = stored.rule, ToolListing([], {})
    if is_known := rule.source in project.kinds:
        listing = block(tools.listing(project, principal_for(project.runtime), source=rule.source))
    matched = [tool for tool in listing.tools if rule.matches(tool.source, tool.operation)]
    remarks = [f"Kept from the rule that was stored: {rules.in_words(stored.kept)}"] if stored.kept else []
    remarks += [f"No longer in the rule: {rules.in_words(stored.dropped)}"] if stored.dropped else []
    remarks += rules.losses(rule, [tool.resolved.ruling for tool in matched])
    if not is_known:
        remarks.append(f"This project has no source {rule.source!r}.{nearest(rule.source, project.kinds)}")
    elif not matched:
        hint = nearest(rule.label, (tool.name for tool in listing.tools))
        remarks.append(listing.down.get(rule.source) or f"It matches no tool now.{hint}")
    if as_json:
        emit(rules.as_json(rule) | {"tools": [tool.name for tool in matched], "remarks": remarks})
        return
    out("\n".join(map(line, [f"Stored the rule {rule.label}: {rules.describe(rule)}", *remarks])))
    if matched:
        out()
        tool_output.show_verdicts(matched)


app.command()(classify)


@app.command()
def unset_operation(source: SourceName, pattern: Pattern, rule_id: RuleId = None, as_json: AsJson = False) -> None:
    """Remove a stored rule. Those in sayso.toml are changed there."""
    with open_project(create=False) as project:
        principal = principal_for(project.runtime)
        rule = block(rule_service.remove(project, principal, source.strip(), pattern.strip(), rule_id=rule_id))
    done(as_json, rules.as_json(rule), f"Removed the rule {line(rule.label)}: {rules.describe(rule)}")


@app.command()
def accept(
    source: SourceName,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the differences and their digest.")] = False,
    digest: Annotated[str | None, named("D", "Accept only if the tools are as a dry run showed them.")] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Show how a source's tools have changed, and accept them as they are now."""
    with open_project(create=False, lists=True) as project:
        principal = principal_for(project.runtime)
        review = block(sources.review(project, principal, source))
        for change in () if as_json else review.changes:
            out(f"{line(change.tool)} is {change.kind}:\n{change.diff}")
            for sign, title in (("-", "Words removed"), ("+", "Words added")):
                if words := changed_words(change.diff, sign):
                    out(f"{title}: {' | '.join(words)}")
            out()
        accepted, changes = bool(review.changes) and not dry_run, count(len(review.changes), "change")
        if accepted:
            confirm(f"Accept {changes}?", yes=yes or as_json)
            block(sources.accept(project, principal, source, digest or review.digest))
    if not review.changes:
        text = f"The tools of {source} are as they were accepted."
    elif dry_run:
        text = f"To accept exactly this: sayso tools accept {source} --digest {review.digest}"
    else:
        text = f"Accepted {changes} in {source}."
    done(as_json, {**vars(review), "accepted": accepted}, text)
