"""`settings`, `secrets` and `check`."""

import pytest

from tests.cli.terminal import sayso

SECRET = "sk-0123456789abcdef"


def greeted(*options):
    return sayso("call", "shop.hello", "--args", '{"name": "Ada"}', *options).ok().out.strip()


def test_levels(project):
    sayso("settings", "set", "shop.hello", "greeting", "Hi").ok()
    sayso("settings", "set", "shop.hello", "greeting", "--agent", "clerk", input="Welcome\r\n").ok()
    assert (greeted(), greeted("--agent", "clerk")) == ("Hi, Ada!", "Welcome, Ada!")
    assert [each["level"] for each in sayso("settings", "get", "shop.hello", "--agent", "clerk", "--json").json] == [
        "agent",
        "default",
    ]
    sayso("settings", "unset", "shop.hello", "greeting", "--agent", "clerk").ok()
    assert greeted("--agent", "clerk") == "Hi, Ada!"
    assert "greeting of shop, for the agent clerk removed" in sayso("log", "list", "--changes").out


def test_values_are_read_as_typed_and_validated(project):
    assert sayso("settings", "set", "shop.hello", "offset", "-5", "--json").ok().json["value"] == -5
    sayso("settings", "set", "shop.hello", "offset", "far").refused(2, "integer")
    sayso("settings", "set", "shop.hello", "greting").refused(2, "Did you mean 'greeting'")
    sayso("settings", "set", "shop.hello", "greeting", "--agnet=clerk").refused(2, "--agnet")
    sayso("settings", "set", "shop.hello", "greeting").refused(2, "No value")


@pytest.mark.parametrize("how", [(), ("--secret", "pay"), ('{ secret = "pay" }',), ('{"secret": "pay"}',)])
def test_a_secret_is_shown_nowhere(project, how):
    assert "sayso settings set shop.leak api_key" in sayso("check").out
    shown = [sayso("secrets", "set", "pay", input=SECRET + "\n").ok()]
    shown.append(sayso("settings", "set", "shop.leak", "api_key", *how, input=SECRET).ok())
    made = sayso("call", "shop.leak", "--json").json
    assert "RuntimeError: [secret]" in made["error"]
    views = ("settings get shop.leak", "secrets list", "log list --changes", f"log show {made['run_id']}", "check")
    shown += [sayso(*view.split(), *more).ok() for view in views for more in ((), ("--json",))]
    assert SECRET not in str(shown)


def test_a_secret_is_not_taken_from_the_command_line_or_empty(project):
    ran = sayso("secrets", "set", "pay", SECRET)
    assert ran.status == 2 and SECRET not in ran.err
    sayso("secrets", "set", "pay").refused(2, "empty")
    sayso("secrets", "set", "pay", input="key".encode("utf-16")).refused(2, "UTF-8")
    assert sayso("secrets", "list", "--json").json == []


def test_rotating_a_key_that_is_in_the_environment(project, monkeypatch):
    old, new = (sayso("secrets", "new-key").ok().out.strip() for _ in range(2))
    monkeypatch.setenv("SAYSO_KEY", old)
    sayso("settings", "set", "shop.hello", "greeting", "Hi").ok()
    sayso("secrets", "rotate-key").refused(2, "SAYSO_NEW_KEY")
    monkeypatch.setenv("SAYSO_NEW_KEY", new)
    assert "Now set SAYSO_KEY" in sayso("secrets", "rotate-key").ok().err
    sayso("settings", "get", "shop.hello").refused(1, "wrong key")
    monkeypatch.setenv("SAYSO_KEY", new)
    assert greeted() == "Hi, Ada!"


def test_check_fails_for_errors_only(project):
    ran = sayso("check", "--json")
    assert (ran.status, [problem["level"] for problem in ran.json]) == (2, ["error", "warning"])
    sayso("settings", "set", "shop.leak", "api_key", SECRET).ok()
    assert "OPENAI_API_KEY" in sayso("check").ok().out
    with (project / "sayso.toml").open("a") as file:
        file.write("[server]\npublic_uri = 'https://example.com'\n")
    sayso("check").refused(2, "Did you mean 'public_url'")
