"""The README and the docs: their examples run, their links lead somewhere, and the generated pages are current.

A page's ```python blocks run in order, in one namespace, in an empty folder. One fenced ```python notest does not, and
a block whose first line is `# file: NAME` is written to that file. In the tutorial's ```console blocks, the lines after
a command are some of what it prints, with `...` for any text.
"""

import json
import os
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import typer

from sayso import __all__ as PUBLIC_NAMES
from sayso import cli
from tests.cli.model_server import ModelServer, call
from tests.cli.terminal import sayso, spawn
from tests.models.local import local_model_env  # noqa: F401

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")])
FENCE = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)
RUNNER = """
import json, pathlib, sys
sys.path.insert(0, "")
page, blocks = json.load(sys.stdin)
for line, file, code in blocks:
    if file:
        pathlib.Path(file).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path(file).write_text(code, "utf-8")
    else:
        exec(compile("\\n" * line + code, page, "exec"), vars(sys.modules["__main__"]))
"""


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    """The line, language, file name and text of each."""
    text = page.read_text("utf-8")
    for found in FENCE.finditer(text):
        code = re.sub(f"(?m)^{found[1]}", "", found[3])
        file = re.match(r"# file: (\S+)", code)
        yield text.count("\n", 0, found.start()) + 1, found[2].strip(), file and file[1], code


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def has_python(page):
    return any(language == "python" and not file for _, language, file, _ in blocks(page))


@pytest.mark.parametrize("page", list(filter(has_python, PAGES)), ids=name_of)
def test_python_examples(page):
    steps = [(line, file, code) for line, language, file, code in blocks(page) if file or language == "python"]
    command = [sys.executable, "-c", f"exec({RUNNER!r}, {{}})"]
    ran = spawn(command=command, input=json.dumps([str(page), steps]))
    assert ran.status == 0, ran.err


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^) ]+)\)", re.sub(r"`[^`\n]*`", "code", prose(page))):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_shell_examples_name_commands_and_options_that_exist(page):
    lines = [line for _, language, _, code in blocks(page) if language in ("sh", "bash") for line in code.splitlines()]
    for line in (line for line in lines if line.startswith("sayso ")):
        command, words = typer.main.get_command(cli.app), shlex.split(line.removesuffix("\\"), comments=True)[1:]
        while hasattr(command, "list_commands") and not words[0].startswith("-"):
            assert words[0] in command.list_commands(None), line
            command = command.get_command(None, words.pop(0))
        known = {"--help", *(option for each in command.params for option in (*each.opts, *each.secondary_opts))}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


def test_the_generated_pages_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text("utf-8") == text, "Run: python docs/generate.py"


def test_the_python_reference_has_every_public_name_and_all_that_the_docs_import():
    headings = set(re.findall(r"(?m)^### `[\w.]+\.(\w+)`$", (ROOT / "docs" / "python.md").read_text("utf-8")))
    code = "".join(code for page in PAGES for _, language, _, code in blocks(page) if language.startswith("python"))
    imports = re.findall(r"from sayso(?!\.sources\.builtin)[\w.]* import (.*)", code)  # builtins.md has those tools
    imported = {name for names in imports for name in names.split(", ") if not name.isupper()}
    assert {*PUBLIC_NAMES, *imported} - headings == set()


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_page_installs_sayso_by_name(page):
    assert not re.search(r"""(?:install|add) +['"]?sayso[\['"\s]""", page.read_text("utf-8").replace("\n", " "))


def follow_tutorial(run, model):
    ids = {}
    for _, language, file, code in blocks(ROOT / "docs" / "tutorial.md"):
        if file:
            Path(file).write_text(code.replace("local:granite-350m", model))
        for step in code.split("$ ")[1:] if language == "console" else ():
            typed, *expected = step.splitlines()
            program, *arguments = (ids.get(word, word) for word in shlex.split(typed, comments=True))
            if program == "cd":
                os.chdir(*arguments)
                continue
            ran = (run if arguments[0] == "run" else sayso)(*arguments)
            printed = ran.out + ran.err
            assert ran.status == int(typed.partition("# exits with ")[2] or 0), ran
            for line in expected:
                assert re.search(f"(?m)^{'.*'.join(map(re.escape, line.split('...')))}$", printed), ran
            ids |= {kind.upper(): found for found, kind in re.findall(r"\b((call|run)_[0-9a-f]+)", printed)}
    assert ids.keys() == {"CALL", "RUN"}


def test_the_tutorial_with_a_scripted_model(monkeypatch):
    with ModelServer(call("hello", name="Ada"), "Done.") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        follow_tutorial(sayso, "openai-chat:test")


@pytest.mark.slow
def test_the_tutorial_on_the_real_model(local_model_env):  # noqa: F811
    follow_tutorial(lambda *arguments: spawn(*arguments, env=local_model_env), "local:granite-350m")
