"""`sayso tools`."""

from typing import Annotated, Any

import typer

from sayso.cli import inspecting, rules
from sayso.cli.asking import confirm
from sayso.cli.classify import classify
from sayso.cli.console import AsJson, done, emit, note, opened, out, table
from sayso.cli.options import SourceName, Yes, named
from sayso.cli.text import brief, count, line
from sayso.core.diffs import changed_words
from sayso.core.errors import ConfigError, nearest
from sayso.core.threads import block
from sayso.core.values import Severity, Tier
from sayso.policy import Rule
from sayso.project import Project
from sayso.project.checks import classifying_command, suggested_severity
from sayso.runtime.config import STORED
from sayso.runtime.toolbox import OWN, ResolvedTool, Toolbox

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
    with opened(create=False, lists=True) as project:
        runtime = project.runtime
        toolbox = block(runtime.catalog.toolbox(project.agents[agent].profile)) if agent else None
        toolbox = toolbox or runtime.admin.tools(source or "*")
    tools = [tool for tool in _sorted(toolbox) if source in (None, tool.operation.source)]
    if as_json:
        emit([inspecting.summary(tool) for tool in tools])
    else:
        headings = ("tool", "state", "severity", "tiers", "approval", "description")
        table(headings, map(_row, tools), empty="There are no tools. `sayso new tool NAME` adds one.")
        _advise(tools)
    _note_outages(toolbox)


def _sorted(toolbox: Toolbox) -> list[ResolvedTool]:
    return [tool for _, tool in sorted(toolbox.tools.items()) if tool.operation.source != OWN]


def _row(tool: ResolvedTool) -> tuple[object, ...]:
    operation, ruling = tool.operation, tool.ruling
    suggested = suggested_severity(operation)
    return (
        operation.full_name,
        inspecting.state_of(tool),
        ruling.severity or (suggested and f"({suggested}?)"),
        ",".join(tier for tier in Tier if tier in ruling.grants),
        ruling.severity and inspecting.approval(tool),
        brief(tool.spec.description.strip().partition("\n")[0], 50),
    )


def _advise(tools: list[ResolvedTool]) -> None:
    held = dict.fromkeys(tool.operation.source for tool in tools if inspecting.state_of(tool) == "held")
    open_tools = (tool.operation for tool in tools if inspecting.state_of(tool) == "unclassified")
    suggesting = dict.fromkeys(operation.source for operation in open_tools if suggested_severity(operation))
    advice = {
        "Unclassified tools never run. A severity here is only what the server's own hints suggest:": [
            classifying_command(tool.operation) for tool in tools if tool.ruling.severity is None
        ],
        "To take all of a source's suggestions at once:": [f"sayso tools classify {each}" for each in suggesting],
        "Held tools are new or changed, and wait for your review:": [f"sayso tools accept {each}" for each in held],
        "Faulty tools are denied until their rules are fixed:": [
            t.ruling.fault.reason for t in tools if t.ruling.fault
        ],
    }
    for title, lines in advice.items():
        if lines:
            out("\n  ".join([f"\n{title}", *map(line, lines)]))


def _note_outages(toolbox: Toolbox) -> None:
    for source, why in toolbox.down.items():
        note(f"The tools of {source} are left out, as it is down. {line(why)}")


@app.command()
def inspect(
    source: SourceName,
    for_tool: Annotated[str | None, named("NAME", "Explain this one tool in full.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a source's rules: which won, which lost, and the verdict for each tier."""
    with opened(create=False, lists=True) as project:
        toolbox = project.runtime.admin.tools(source)
    tools = [inspecting.find(toolbox, source, for_tool)] if for_tool else _sorted(toolbox)
    if for_tool and tools[0].operation.full_name not in toolbox.tools:
        hint = nearest(for_tool, (tool.operation.name for tool in toolbox.tools.values()))
        note(f"{source} has no tool {for_tool!r} now.{hint} This is what its rules would say of one.")
    if as_json:
        explained = [inspecting.explanation(tool) for tool in tools]
        emit(explained[0] if for_tool else explained)
    elif for_tool:
        inspecting.show_tool(tools[0])
    else:
        inspecting.show_rules([rule for rule in toolbox.config.policy.rules if rule.source == source])
        out()
        inspecting.show_verdicts(tools)
    _note_outages(toolbox)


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
        bool | None, _switch("requires-approval", "Ask for every call, or waive that.")
    ] = None,
    separate_approver: Annotated[bool | None, _switch("separate-approver", "The requester cannot approve.")] = None,
    deny_when: Annotated[str | None, named("CEL", "Deny the calls for which this holds.")] = None,
    approve_when: Annotated[str | None, named("CEL", "Ask about the calls for which this holds.")] = None,
    limit: Annotated[list[str] | None, typer.Option(metavar="KEYS", help="Such as max=30,per=1m. Repeatable.")] = None,
    idempotent: Annotated[bool | None, _switch("idempotent", "An interrupted call may be repeated.")] = None,
    untrusted: Annotated[bool | None, _switch("untrusted", "A stranger may have written its results.")] = None,
    after_untrusted: Annotated[str | None, named("ask|allow", "What a call needs after untrusted content.")] = None,
    repeats: Annotated[str | None, named("hold|allow", "For a write that a model asks for twice in a row.")] = None,
    errors: Annotated[str | None, named("uncertain|certain", "Certain: its errors mean nothing changed.")] = None,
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
    keys = {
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
    name = {"source": source.strip(), "operation": pattern.strip(), "match": match}
    with opened() as project:
        admin = project.runtime.admin
        found = None if add else admin.stored_rule(source.strip(), pattern.strip(), rule_id)
        old = found[1] if found else None
        kept = rules.carried_over(old, given) if old and not replace else {}
        rule = Rule(**name, **kept, **given, origin=STORED)
        if add:
            admin.add_rule(rule)
        else:
            admin.set_rule(rule, rule_id=rule_id)
        _report_rule(project, rule, old, kept, as_json)


def _report_rule(project: Project, rule: Rule, old: Rule | None, kept: dict[str, Any], as_json: bool) -> None:
    admin, label = project.runtime.admin, rule.label
    said = rules.keys_of(rule)
    dropped = {key: value for key, value in rules.keys_of(old).items() if said.get(key) != value} if old else {}
    toolbox = admin.tools(rule.source) if rule.source in project.kinds else None
    tools = [t for t in _sorted(toolbox) if rule.matches(t.operation.source, t.operation.name)] if toolbox else []
    remarks = [f"Kept from the rule that was stored: {rules.in_words(kept)}"] if kept else []
    remarks += [f"No longer in the rule: {rules.in_words(dropped)}"] if dropped else []
    remarks += rules.losses(rule, [tool.ruling for tool in tools])
    if toolbox is None:
        remarks.append(f"This project has no source {rule.source!r}.{nearest(rule.source, project.kinds)}")
    elif not tools:
        remarks.append(toolbox.down.get(rule.source) or f"It matches no tool now.{nearest(label, toolbox.tools)}")
    if as_json:
        emit(rules.as_json(rule) | {"tools": [tool.operation.full_name for tool in tools], "remarks": remarks})
        return
    out("\n".join(map(line, [f"Stored the rule {label}: {rules.in_words(said)}", *remarks])))
    if tools:
        out()
        inspecting.show_verdicts(tools)


app.command()(classify)


@app.command()
def unset_operation(source: SourceName, pattern: Pattern, rule_id: RuleId = None, as_json: AsJson = False) -> None:
    """Remove a stored rule. Those in sayso.toml are changed there."""
    with opened(create=False) as project:
        rule = project.runtime.admin.unset_rule(source, pattern, rule_id=rule_id)
    done(as_json, rules.as_json(rule), f"Removed the rule {line(rule.label)}: {rules.in_words(rules.keys_of(rule))}")


@app.command()
def accept(
    source: SourceName,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the differences and their digest.")] = False,
    digest: Annotated[str | None, named("D", "Accept only if the tools are as a dry run showed them.")] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Show how a source's tools have changed, and accept them as they are now."""
    with opened(create=False, lists=True) as project:
        review = project.runtime.admin.review(source)
        for change in () if as_json else review.changes:
            out(f"{line(change.tool)} is {change.kind}:\n{change.diff}")
            for sign, title in (("-", "Words removed"), ("+", "Words added")):
                if words := changed_words(change.diff, sign):
                    out(f"{title}: {' | '.join(words)}")
            out()
        accepted, changes = bool(review.changes) and not dry_run, count(len(review.changes), "change")
        if accepted:
            confirm(f"Accept {changes}?", yes=yes or as_json)
            project.runtime.admin.accept(source, digest or review.digest)
    if not review.changes:
        text = f"The tools of {source} are as they were accepted."
    elif dry_run:
        text = f"To accept exactly this: sayso tools accept {source} --digest {review.digest}"
    else:
        text = f"Accepted {changes} in {source}."
    done(as_json, {**vars(review), "accepted": accepted}, text)
