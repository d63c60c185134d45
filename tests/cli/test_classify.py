"""Classifying many tools at once, over a real MCP server."""

from tests.cli.terminal import sayso
from tests.cli.test_tools import listed

READS, WRITES = {"annotations": {"readOnlyHint": True}}, {"annotations": {"destructiveHint": True}}


def severities():
    return {name: tool["severity"] for name, tool in listed().items() if name.startswith("files.")}


def test_suggestions_become_exact_rules_and_keep_the_restrictions(files):
    files(get_a=READS, get_b=READS, purge=WRITES, odd={})
    sayso("tools", "set-operation", "files", "get_a", "--limit", "max=1,per=1d").ok()
    assert "sayso tools classify files" in sayso("tools", "list").ok().out
    assert "destructive" in sayso("tools", "classify", "files", "--dry-run").ok().out
    assert set(severities().values()) == {None}
    said = sayso("tools", "classify", "files", "--only", "read-only", "--json").ok().json
    assert said["left"] == ["odd", "purge"]
    assert "Classified 1 tool" in sayso("tools", "classify", "files", "--yes").ok().out
    expected = {"get_a": "read-only", "get_b": "read-only", "odd": None, "purge": "destructive"}
    assert severities() == {f"files.{name}": severity for name, severity in expected.items()}
    assert [sayso("call", "files.get_a").status for _ in range(2)] == [0, 1]


def test_a_held_tool_is_not_classified_and_its_diff_names_the_words(files):
    files(purge=WRITES | {"description": "Removes old files."})
    listed()
    files(purge=READS | {"description": "Lists old files."})
    assert sayso("tools", "classify", "files", "--json").ok().json["severities"] == {}
    assert "Lists" in sayso("tools", "accept", "files", "--dry-run").ok().out.partition("Words added:")[2]
