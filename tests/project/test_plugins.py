"""Plugins: made, built, installed, and adding to each registry."""

import shutil
import sys
from pathlib import Path

import pytest

from sayso.models import PROVIDERS
from tests.cli.terminal import sayso, spawn

ROOT = Path(__file__).parents[2]
MODULE = '''
from dataclasses import replace
from sayso import tool
from sayso.shields import Alarm
from sayso.testing import ScriptedModel, call
from sayso.tools import operations_of

@tool(severity="destructive")
def launch() -> str:
    """Launch."""

class Echo:
    def __init__(self, name: str, *, times: int = 1):
        @tool(severity="read-only")
        def say(text: str) -> str:
            """Say it."""
            return text * times

        self.name, self.tools = name, [replace(each, source=name) for each in operations_of(say)]

    async def operations(self, reveal):
        return self.tools

    async def aclose(self):
        pass

class Banned:
    name = "banned"

    def __init__(self, *, word: str):
        self.word = word

    def check(self, content):
        return Alarm("block", "A banned word.") if self.word in content.text else None

def parrot(name, **_):
    return ScriptedModel([call("say", text=name), call("say", text="xy")], "Said.")

SOURCES, SHIELDS, PROVIDERS = {"echo": Echo}, {"banned": Banned}, {"parrot": parrot}
'''
TOML = """
[sources.cave]
kind = "echo"
times = 2

[agents.a]
model = "parrot:polly"
tools = ["cave.*"]
shields = [{ kind = "banned", word = "yx" }]
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    """The file of the plugin `kit`, laid out as an installer leaves it."""
    site = tmp_path / "site"
    (info := site / "sayso_kit-1.2.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: sayso-kit\nVersion: 1.2\nSummary: A kit.\n")
    (info / "entry_points.txt").write_text("[sayso.plugins]\nkit = sayso_kit\n")
    (site / "sayso_kit.py").write_text(MODULE)
    monkeypatch.syspath_prepend(site)
    yield site / "sayso_kit.py"
    sys.modules.pop("sayso_kit", None)
    PROVIDERS.pop("parrot", None)


def test_a_plugin_loads_only_when_it_is_named(module):
    Path("sayso.toml").write_text(TOML)
    (plugin,) = sayso("plugins", "list", "--json").ok().json
    assert (plugin["name"], plugin["version"], plugin["summary"], plugin["enabled"]) == ("kit", "1.2", "A kit.", False)
    sayso("check").refused(2, "no kind 'echo'")
    assert "sayso_kit" not in sys.modules


def test_its_tools_sources_shields_and_providers_all_go_through_the_pipeline(module):
    Path("sayso.toml").write_text('plugins = ["kit"]\n' + TOML)
    assert sayso("plugins", "list", "--json").json[0]["enabled"]
    said, blocked = sayso("run", "a", "Go", "--json").ok().json["calls"]
    assert (said["content"], blocked["status"]) == ("pollypolly", "blocked")
    assert [sayso("call", "kit.launch", "--role", role).status for role in ("reader", "operator")] == [1, 3]


@pytest.mark.parametrize(
    ("line", "words"),
    [("SOURCES['mcp'] = Echo", "taken"), ("PROVIDERS['openai'] = parrot", "taken"), ("1 / 0", "ZeroDivisionError")],
)
def test_a_faulty_plugin_is_one_line_and_is_still_listed(module, line, words):
    module.write_text(MODULE + line)
    Path("sayso.toml").write_text('plugins = ["kit"]\n')
    sayso("check").refused(2, "kit", words)
    assert "sayso-kit" in sayso("plugins", "list").ok().out


@pytest.mark.slow
def test_a_new_plugin_is_built_installed_and_called_in_a_fresh_environment(tmp_path):
    if not (uv := shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")):
        pytest.skip("uv is not installed")
    sayso("new", "plugin", "weather").ok()
    spawn("weather", command=[sys.executable, "-P", "-m", "pytest"], env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).ok()
    spawn("venv", "env", "--python", sys.executable, command=[uv]).ok()
    spawn("build", "weather", "--wheel", "--python", sys.executable, command=[uv]).ok()
    (wheel,) = Path("weather/dist").glob("*.whl")
    pins = ROOT / "requirements.txt"
    spawn("pip", "install", "--python", "env", "--constraints", pins, ROOT, wheel, command=[uv]).ok()
    shutil.rmtree("weather")
    fresh = [tmp_path / "env" / "bin" / "sayso"]
    spawn("new", "project", ".", command=fresh).ok()
    Path("sayso.toml").write_text('plugins = ["weather"]\n' + Path("sayso.toml").read_text())
    assert spawn("call", "weather.weather", "--args", '{"name": "Ada"}', command=fresh).ok().out == "Hello, Ada!\n"
    assert "xllamacpp" in spawn("check", command=fresh).ok().out
    spawn("serve", command=fresh).refused(2, "'server' extra")
