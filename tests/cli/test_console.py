"""What holds for every command: output, errors and exit statuses."""

import json
import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.cli import SUMMARIES, text
from tests.cli.model_server import call
from tests.cli.terminal import COMMAND, sayso, spawn

HOSTILE = "[bold]a[/] \x1b[2J\x1b]0;title\x07\x9b1A\rb\u202ec\U000e0041"
any_text = st.text(st.characters(categories=["Cc", "Cf", "Zl", "Zp", "Zs", "Mn", "Lo", "Ll", "Po"]))


@given(any_text)
def test_no_text_can_steer_the_terminal(given_text):
    assert text.line(given_text).isprintable()
    assert json.loads(text.literal(given_text)) == given_text
    for character in set(text.prose(given_text)) - set("\n\t"):
        assert unicodedata.category(character) != "Cc"
        assert unicodedata.bidirectional(character) not in (
            "LRE",
            "RLE",
            "LRO",
            "RLO",
            "PDF",
            "LRI",
            "RLI",
            "FSI",
            "PDI",
        )


def test_prose_keeps_other_scripts_and_a_line_shows_what_is_invisible():
    assert text.prose("می\u200cخ 👩\u200d💻\r\n日本") == "می\u200cخ 👩\u200d💻\n日本"
    assert text.line("a\u200bb\u3164c\n日本") == "a\\u200bb\\u3164c\\n日本"


def test_a_message_does_not_pass_off_a_no_break_space_as_a_space():
    assert text.joined(" a\n  b\xa0c\n") == "a b\\u00a0c"


def test_hostile_text_stays_text_in_every_view(model):
    model.say(call("hello", name=HOSTILE), HOSTILE)
    ran = sayso("run", "clerk", HOSTILE, "--user", HOSTILE).ok()
    (run,) = sayso("log", "list", "--json").json
    assert run["output"] == HOSTILE
    views = [("log", "list"), ("log", "show", run["id"]), ("calls", "list"), ("calls", "show", run["calls"][0]["id"])]
    for shown in (ran, *(sayso(*view).ok() for view in views)):
        assert "[bold]a[/] \\u001b[2J" in shown.out
        assert (shown.out + shown.err).replace("\n", "").isprintable()


def test_help_loads_no_command_and_nothing_heavy():
    script = "import sys; from sayso.cli import execute; execute(['--help']); print(*sys.modules)"
    *listing, modules = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert all(f"  {name} " in "\n".join(listing) for name in SUMMARIES)
    assert [name for name in modules.split() if name.startswith(("sayso.", "pydantic", "rich", "asyncio"))] == [
        "sayso.cli"
    ]


@pytest.mark.parametrize("name", SUMMARIES)
def test_every_command_has_help(name):
    assert sayso(name, "--help").ok().out.startswith(f"Usage: sayso {name} ")


def test_the_commands_work_without_the_server_extra(project):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['fastapi', 'starlette', 'jinja2', 'uvicorn', 'mcp']));"
        "from sayso.cli import SUMMARIES, execute;"
        "commands = [[name, '--help'] for name in SUMMARIES] + [each.split() for each in sys.argv[1:]];"
        "sys.exit(max(map(execute, commands)))"
    )
    commands = "tools list", "settings set shop.hello greeting Hi", "log list --changes", "policy replay sayso.toml"
    assert "shop.hello" in spawn(*commands, command=[sys.executable, "-c", script]).ok().out


def test_version():
    assert sayso("--version").ok().out.startswith("sayso 0.")


def test_json_is_one_value_whatever_tools_print(project):
    with (project / "shop.py").open("a") as file:
        file.write("print('on import')\n")
    ran = spawn("call", "shop.noisy", "--json").ok()
    assert ran.json["content"] == "done"
    assert all(words in ran.err for words in ("on import", "by print", "by descriptor", "by a child"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("rnu", "Did you mean 'run'"),
        ("run clerk", "PROMPT"),
        ("run clerc hi --json", "Did you mean 'clerk'"),
        ("run clerk hi --tool-choice helo", "Did you mean 'hello'"),
        ("call shop.hello --args {name:1}", "--args is not JSON"),
        ("call shop.hello --args [1]", "one JSON object"),
        ("call shop.hello --role boss", "reader, editor, operator"),
        ("call shop.hello --user=", "--user is empty"),
        ("mcp clerk --user=", "--user is empty"),
        ("calls approve call_1 --json", "There is no call"),
        ("calls show run_1", "There is no call"),
        ("calls resolve call_1", "--not-happened"),
        ("calls list --status waiting", "pending"),
        ("call shop.hello --user Zo\udceb", "argument 4 is not valid text"),
        ("resume run_1", "There is no run"),
        ("cancel run_1", "There is no run"),
        ("log show 1", "There is no run"),
        ("log list --since yesterday", "is not a time"),
        ("log list --since 99999999999w", "is not a time"),
        ("log list --limit 0", "--limit"),
        ("log erase", "--older-than"),
        ("log erase --older-than 30", "no unit"),
        ("log verify gone.jsonl --public-key " + "0" * 64, "cannot be read"),
        ("log verify gone.jsonl --public-key 12", "64 hex digits"),
        ("tools inspect shp", "Did you mean 'shop'"),
        ("tools inspect shop --for-tool helo", "Did you mean 'hello'"),
        ("policy replay gone.toml", "gone.toml"),
        ("tools set-operation shop refund --deny-when args.cents>\u200b1", "\\u200b"),
        ("secrets unset nothing", "There is no secret"),
    ],
)
def test_a_wrong_command_is_one_line_and_status_2(project, arguments, words):
    sayso(*arguments.split()).refused(2, words)


def test_a_broken_project_or_store_is_one_line(project, monkeypatch):
    (project / "junk.db").write_text("not a database, but long enough to be read as one" * 10)
    monkeypatch.setenv("SAYSO_DATABASE_URL", "junk.db")
    sayso("log", "list").refused(1, "junk.db")
    (project / "shop.py").write_text("def broken(:\n")
    sayso("tools", "list", "--json").refused(2, "shop.py, line 1")
    (project / "sayso.toml").write_text("[agents\n")
    sayso("check").refused(2, "sayso.toml", "line 1")


def test_an_unexpected_error_is_one_line_without_secrets(project, monkeypatch):
    sayso("secrets", "set", "token", input="hunter2-hunter2").ok()

    def fail(runtime, *_):
        runtime.store.read(runtime.catalog.read_config)  # which reads the secrets
        raise KeyError("hunter2-hunter2")

    monkeypatch.setattr("sayso.services.runs.listing", fail)
    sayso("log", "list").refused(1, "Unexpected KeyError: '[secret]'", "SAYSO_DEBUG")
    monkeypatch.setenv("SAYSO_DEBUG", "1")
    errors = sayso("log", "list").err
    assert "Traceback" in errors and "KeyError: 'hunter2" not in errors


def test_reading_leaves_no_store_and_no_key(project, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home := tmp_path_factory.mktemp("home")))
    for arguments in ("log list", "calls list", "secrets list", "plugins list"):
        assert sayso(*arguments.split(), "--json").ok().json == []
    for arguments in (
        "check",
        "agents list",
        "tools list",
        "tools inspect shop",
        "settings get shop.hello",
        "policy replay sayso.toml",
    ):
        assert sayso(*arguments.split()).out
    for arguments in ("log verify", "log export out.jsonl", "log erase --user ann", "secrets rotate-key"):
        sayso(*arguments.split()).refused(1, "There is no store")
    assert sorted(path.name for path in project.iterdir()) == ["sayso.toml", "shop.py"]
    assert not list(home.iterdir()) and "SAYSO_KEY" not in os.environ


def test_the_project_is_found_from_a_folder_inside_it(project, monkeypatch):
    (inner := project / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(inner)
    assert sayso("call", "shop.hello", "--args", "-", input='\ufeff{"name": "Ada"}\r\n').ok().out == "Hello, Ada!\n"
    assert (project / ".sayso").is_dir() and not Path(".sayso").exists()


def test_a_closed_pipe_ends_it_quietly(project):
    reading, writing = os.pipe()
    os.close(reading)
    for more in ([], ["--json"]):
        done = subprocess.run([*COMMAND, "tools", "list", *more], stdout=writing, stderr=subprocess.PIPE)
        assert (done.returncode, done.stderr) == (141, b"")
    os.close(writing)


def test_closed_streams_are_no_error(project):
    assert spawn(*COMMAND, "tools", "list", "--json", command=["sh", "-c", '"$@" <&- >&-', "sh"]).ok().err == ""


def test_tables_keep_ids_whole_and_columns_aligned(project, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    made = [
        sayso("call", "shop.hello", "--args", '{"name": "x"}', "--user", user, "--json").json
        for user in ("日本", "abcd")
    ]
    _, newer, older = sayso("calls", "list").ok().out.splitlines()
    assert [older.split()[0], newer.split()[0]] == [each["id"] for each in made]
    assert newer.index("{") == older.index("{") + 2
