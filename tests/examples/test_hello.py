"""examples/hello, and a new project, through the command line."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.cli.model_server import ModelServer, call
from tests.cli.terminal import sayso, spawn
from tests.models.local import local_model_env  # noqa: F401

DEMO = [sys.executable, Path(__file__).parents[2] / "examples" / "hello" / "demo.py"]


def test_the_demo_fails_if_the_model_only_claims_to_have_called():
    with ModelServer(call("hello", name="Bob"), "Hello, Ada!") as model:
        ran = spawn("openai-chat:test", command=DEMO, env=model.env)
    assert ran.status == 1 and "no call of hello that greets Ada" in ran.err and "Hello, Bob!" in ran.out


@pytest.mark.slow
def test_the_demo_on_the_real_model(local_model_env):  # noqa: F811
    worklog = spawn("local:granite-350m", command=DEMO, env=local_model_env).ok().out.partition("$ sayso log show")[2]
    assert any(line.split()[1:5] == ["ok", "greetings.hello", "Hello,", "Ada!"] for line in worklog.splitlines())


@pytest.mark.slow
def test_a_new_project_does_as_it_says_on_the_real_model(local_model_env):  # noqa: F811
    suggested = shlex.split(sayso("new", "project", ".").ok().out.splitlines()[-1])
    run = spawn(*suggested[1:], "--json", env=local_model_env).ok().json
    assert (run["calls"][0]["tool"], run["calls"][0]["content"]) == ("text.count_words", 4)
