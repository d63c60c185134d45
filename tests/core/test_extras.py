import re
import shlex
import sys
import tomllib
from importlib import metadata

import pytest

from sayso.core import extras
from sayso.core.errors import ConfigError, extra
from tests.kit import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]


def command_for(name):
    with pytest.raises(ConfigError, match=f"needs Sayso's '{name}' extra.*no_such_module") as caught, extra(name):
        import no_such_module  # noqa: F401
    return shlex.split(str(caught.value).rpartition(": ")[2])


def packages(requirements):
    return {re.match(r"[\w-]+", each)[0] for each in requirements}


@pytest.mark.parametrize("name", ["mcp", "a2a", "local"])
def test_the_command_names_the_requirements_of_the_extra_and_never_sayso(name, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: object())
    command = command_for(name)
    assert command[:4] == [sys.executable, "-m", "pip", "install"]
    assert packages(command[4:]) == packages(EXTRAS[name])


def test_an_environment_without_pip_gets_a_command_for_uv(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    assert command_for("mcp")[:5] == ["uv", "pip", "install", "--python", sys.executable]


def test_source_that_was_never_installed_is_installed_from_its_folder(monkeypatch):
    monkeypatch.setattr(metadata, "requires", lambda name: metadata.distribution("never-installed").requires)
    assert command_for("mcp")[-1] == ".[mcp]"
