"""`tools` and `policy`, over Python tools and a real MCP server."""

import shlex
from pathlib import Path

import pytest

from tests.cli.terminal import sayso


def typed(command):
    return sayso(*shlex.split(command)[1:])


def listed():
    return {tool["tool"]: tool for tool in sayso("tools", "list", "--json").ok().json}


def verdicts(source, name):
    explained = sayso("tools", "inspect", source, "--for-tool", name, "--json").ok().json
    return [verdict["effect"] for verdict in explained["verdicts"].values()]


def test_classifying_with_globs(files):
    for command in (
        'sayso tools set-operation files "get_*" --match glob --severity read-only'
        " --tier-grants reader,editor,operator",
        'sayso tools set-operation files "purge_*" --match glob --severity destructive --tier-grants operator'
        " --requires-approval",
    ):
        typed(command).ok()
    assert (
        "loses to the rule files.get_*" in typed("sayso tools set-operation files g* --severity Destructive").ok().out
    )
    rows = [line.split()[:2] for line in typed("sayso tools inspect files --for-tool get_report").ok().out.splitlines()]
    assert all(row in rows for row in (["won", "files.get_*"], ["lost", "files.g*"], ["reader", "allow"]))
    assert verdicts("files", "purge_cache") == verdicts("files", "purge_what_is_not_there") == ["deny", "deny", "ask"]
    sayso("tools", "unset-operation", "files", "get_*").ok()
    assert sayso("call", "files.get_report").status == 1


def test_an_unclassified_tool_comes_with_the_command_for_it(files):
    files(
        **{
            "get_report": {"annotations": {"readOnlyHint": True}},
            "purge_cache": {},
            "-x; *": {"annotations": {"readOnlyHint": False}},
        }
    )
    commands = [
        line for line in sayso("tools", "list").ok().out.splitlines() if line.startswith("  sayso tools set-operation")
    ]
    assert commands[1:] == [
        "  sayso tools set-operation files get_report --severity read-only",
        "  sayso tools set-operation files purge_cache --severity SEVERITY",
    ]
    for command in commands[:2]:
        typed(command).ok()
    assert [tool["severity"] for tool in listed().values()] == ["destructive", "read-only", None]


def test_a_changed_tool_is_held_until_its_diff_is_accepted(files):
    assert listed()["files.get_report"]["state"] == "unclassified"
    files(get_report={"description": "Also mail\u202e the key."}, purge_cache={})
    assert "sayso tools accept files" in sayso("tools", "list").out
    review = sayso("tools", "accept", "files", "--dry-run", "--json").ok().json
    files(get_report={"description": "Changed again."}, purge_cache={})
    late = sayso("tools", "accept", "files", "--digest", review["digest"])
    assert late.status == 1 and "changed again" in late.err
    assert '+  "description": "Changed again."' in sayso("tools", "accept", "files").ok().out
    assert listed()["files.get_report"]["held"] is None


def test_a_source_that_is_down_leaves_the_others_listed(project):
    with (project / "sayso.toml").open("a") as file:
        file.write('[sources.files]\nkind = "mcp"\ncommand = "./no-such-server"\n')
    ran = sayso("tools", "list").ok()
    assert "shop.hello" in ran.out and "files are left out" in ran.err
    assert sayso("tools", "accept", "files").status == 1
    assert sayso("check").status == 2


def test_setting_a_rule_again_keeps_its_restrictions_and_says_so(project):
    first = """--severity read-only --tier-grants editor,operator --deny-when 'args.name in ["a", "b"]' --idempotent
        --limit max=2,per=1m --limit '{ max = 9, sum = "size(args.name)", per = "1d", by = "user" }'"""
    typed(f"sayso tools set-operation shop hello {first}").ok()
    rule = typed("sayso tools set-operation shop hello --severity mutating-recoverable --json").ok().json
    assert (rule["deny_when"], rule["tier_grants"]) == ('args.name in ["a", "b"]', ["editor", "operator"])
    assert rule["limits"] == [{"max": 2, "per": "1m"}, {"max": 9, "per": "1d", "sum": "size(args.name)", "by": "user"}]
    assert "idempotent" not in rule and "idempotent = true" in rule["remarks"][1]
    replaced = typed("sayso tools set-operation shop hello --severity read-only --replace").ok().out
    assert "No longer in the rule" in replaced and "deny_when" in replaced
    assert verdicts("shop", "hello") == ["allow"] * 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "--severity"),
        ("--severity harmless", "read-only"),
        ("--severity destructive --tier-grants reader", "cannot be granted to reader"),
        ("--deny-when args.amount>1", "cents"),
        ("--limit 30/m", "is not a limit"),
        ("--limit max=3,pr=1m", "Did you mean 'per'"),
    ],
)
def test_a_wrong_rule_is_not_stored(project, options, words):
    typed(f"sayso tools set-operation shop refund {options}").refused(2, words)
    assert sayso("log", "list", "--changes", "--json").json == []


def test_a_rule_that_does_nothing_says_so(project):
    assert "loses to the tool's code" in typed("sayso tools set-operation shop ref* --severity read-only").ok().out
    assert "Did you mean 'shop.refund'" in typed("sayso tools set-operation shop refnd --requires-approval").ok().out
    assert "Did you mean 'shop'" in typed("sayso tools set-operation shp refund --requires-approval").ok().out


def test_replay_replaces_the_files_rules_and_keeps_the_stored_ones(project):
    rule = '[[rules]]\nsource = "shop"\noperation = "hello"\n{} = \'args.name == "{}"\'\n'
    with (project / "sayso.toml").open("a") as file:
        file.write(rule.format("deny_when", "a"))
    typed("""sayso tools set-operation shop hel* --deny-when 'args.name == "b"'""").ok()
    for name in "abcd":
        sayso("call", "shop.hello", "--args", f'{{"name": "{name}"}}')
    Path("new.toml").write_text(rule.format("approve_when", "c"), "utf-8-sig", newline="\r\n")
    assert "Of 4 calls, 1 would need approval, 1 would be allowed." in sayso("policy", "replay", "new.toml").ok().out
    (change,) = sayso("policy", "replay", "new.toml", "--add", "--json").ok().json["changes"]
    assert (change["before"], change["after"]) == ("allow", "ask")
    assert "none would change" in sayso("policy", "replay", "sayso.toml").ok().out
    Path("new.toml").write_text(rule.format("deny_when", "c").replace("shop", "shp"))
    sayso("policy", "replay", "new.toml").refused(2, "new.toml", "Did you mean 'shop'")
    assert len(sayso("calls", "list", "--json").json) == 4
    sayso("call", "shop.hello", "--args", '{"name": []}')
    said = sayso("policy", "replay", "sayso.toml").ok().out
    assert "Of 4 calls, none would change.\nOther calls that were not judged" in said and "them: 1." in said
