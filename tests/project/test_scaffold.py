"""`sayso new project` and `sayso new tool`."""

import sys
from pathlib import Path

import pytest

from sayso import load
from tests.cli.terminal import sayso, spawn


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def greet(tool="hello.hello"):
    return sayso("call", tool, "--args", '{"name": "Ada"}').ok().out


def own_tests():
    command = [sys.executable, "-P", "-m", "pytest", "-q"]
    return spawn(command=command, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).ok().out


def test_a_new_project_works_and_its_tests_pass(monkeypatch):
    sayso("new", "project", "my shop", "--model", "ollama:m").ok()
    monkeypatch.chdir("my shop")
    for name in ("hello", "test_link", "json", "tool", "setting"):
        sayso("new", "tool", name).ok()
        assert greet(f"{name}.{name}") == "Hello, Ada!\n"
    assert sayso("check", "--json").ok().json == []
    assert [tool["tool"] for tool in sayso("tools", "list", "--agent", "assistant", "--json").json] == [
        "text.count_words"
    ]
    sayso("settings", "set", "hello.hello", "greeting", "Welcome").ok()
    assert greet() == "Welcome, Ada!\n"
    assert "11 passed" in own_tests()


def test_a_tool_is_added_beside_a_module_named_tools():
    Path("tools.py").write_text("")
    Path("sayso.toml").write_text('[sources.old]\nkind = "python"\nmodule = "tools"')
    sayso("new", "tool", "hello").ok()
    assert greet() == "Hello, Ada!\n" and "2 passed" in own_tests()


@pytest.mark.parametrize(
    "saved",
    [
        None,
        "",
        "# no line end",
        "\ufeff# Grüße\r\n[agents.a]  # the agent\r\nrole = 'reader'\r\n",
        "# mixed\r\n[limits]\nparallel_calls = 2\r\n",
    ],
)
def test_the_file_is_only_added_to(saved):
    file = Path("sayso.toml")
    if saved is not None:
        file.write_bytes(saved.encode())
        file.chmod(0o640)
    sayso("new", "tool", "hello").ok()
    now = file.read_bytes().decode()
    assert now.startswith(saved or "") and greet() == "Hello, Ada!\n"
    assert saved is None or file.stat().st_mode & 0o777 == 0o640
    assert now.endswith('.py"\r\n' if "\r" in (saved or "") else '.py"\n')


@pytest.mark.parametrize("sources", ["sources = { b = { kind = 'builtin' } }", "sources.b.kind = 'builtin'"])
@pytest.mark.parametrize("tools", ["", "tools = 'b.*'", "tools = [\n  'b.*',  # all\n]"])
def test_an_agent_is_given_the_tool_however_the_file_is_written(sources, tools):
    Path("sayso.toml").write_text(f"# Top\n{sources}\n[agents.a]  # mine\n{tools}\n", "utf-8-sig", newline="\r\n")
    sayso("new", "tool", "hello", "--agent", "a").ok()
    assert load().agents["a"].tools == (("b.*", "hello.hello") if tools else ("hello.hello",))
    now = Path("sayso.toml").read_bytes().decode()
    assert now.startswith("\ufeff# Top\r\n") and "# mine" in now and now.count("\n") == now.count("\r\n")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("tool", "Find-Order"), "Try find_order"),
        (("tool", "../x"), "a-z"),
        (("tool", "hello\n"), "a-z"),
        (("tool", "a" * 65), "64"),
        (("tool", "class"), "Python"),
        (("tool", "sayso"), "Sayso"),
        (("tool", "text"), "already has a source"),
        (("tool", "count_words"), "text.count_words"),
        (("tool", "mine"), "exists already"),
        (("tool", "hello", "--agent", "nobody"), "no agent"),
        (("plugin", "a b"), "Try a_b"),
        (("project", "."), "exists already"),
        (("project", "other", "--model", "gpt"), "PROVIDER:MODEL"),
    ],
)
def test_a_refusal_changes_nothing(arguments, words):
    Path(".gitignore").write_text("mine")
    sayso("new", "project", ".").ok()
    Path("tests/test_mine.py").write_text("mine")
    before = files()
    sayso("new", *arguments).refused(2, words)
    assert files() == before and before[Path(".gitignore")] == b"mine"
