"""What `sayso check` finds."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from sayso import Rule, load
from sayso.core.threads import block
from sayso.project.checks import check
from tests.cli.conftest import ODD_SERVER
from tests.cli.terminal import sayso

TOOLS = '''
from pydantic import SecretStr
from sayso import Settings, tool

class Payments(Settings):
    api_key: SecretStr

@tool(severity="read-only")
def find(order: str) -> str:
    """Look an order up."""

@tool(severity="destructive")
def refund(order: str, settings: Payments) -> str:
    """Refund an order."""
'''
SHOP = '[sources.shop]\nkind = "python"\nmodule = "shop.py"\n'
FILES = (
    f'[sources.files]\nkind = "mcp"\ncommand = {json.dumps(sys.executable)}\nargs = [{json.dumps(str(ODD_SERVER))}]\n'
)


@pytest.fixture(autouse=True)
def shop(own_folder):
    Path("shop.py").write_text(TOOLS)
    Path("sayso.toml").write_text(SHOP)
    with load() as project:
        project.runtime.set_setting("shop.refund", "api_key", "test-key")


def problems(toml=""):
    Path("sayso.toml").write_text(SHOP + toml)
    with load() as project:
        return [f"{problem.level}: {problem.text}" for problem in block(check(project))]


def offer(**schemas):
    Path("tools.json").write_text(json.dumps([{"name": name, "inputSchema": each} for name, each in schemas.items()]))


def test_a_sound_project_has_no_problems():
    assert problems("[agents.a]\nmodel = 'ollama:m'\ntools = ['shop.*']\n[agents.profile]\n") == []


@pytest.mark.parametrize(
    ("toml", "level", "words"),
    [
        ("[[rules]]\nsource = 'shop'\noperation = 'refnd'\nrequires_approval = false", "warning", "'shop.refund'"),
        ("[agents.a]\ntools = ['shop.fnd']", "warning", "matches nothing. Did you mean 'shop.find'"),
        ("[agents.a]\ntools = ['shop.refund']", "warning", "not to reader"),
        ("[agents.a]\nmodel = 'anthropic:m'", "warning", "ANTHROPIC_API_KEY"),
        ("[agents.a]\nmodel = 'anthropic:m'\napi_key = { secret = 'k' }", "warning", "sayso secrets set k"),
        ("[agents.a]\nmodel = 'ollama:m'\ntool_choice = { tool = 'find' }", "error", "does not have"),
        (
            FILES + "env = { T = { secret = 't' } }\n[[rules]]\nsource = 'files'\noperation = '*'",
            "error",
            "secrets set t",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_one_fault_is_one_problem(toml, level, words):
    (problem,) = problems(toml)
    assert problem.startswith(level) and words in problem


def test_a_restriction_that_misses_its_tool_is_an_error():
    found = problems("[[rules]]\nsource = 'shop'\noperation = 'refnd'\nrequires_approval = true")
    assert found[0].startswith("error: The rule shop.refnd in sayso.toml does not apply to shop.refund")


def test_a_required_setting_is_looked_for_at_each_agents_level():
    with load() as project:
        project.runtime.admin.unset_setting("shop.refund", "api_key")
        project.runtime.set_setting("shop.refund", "api_key", "test-key", owner="acme")
    agent = "[agents.{}]\nrole = 'operator'\ntools = ['shop.*']\nowner = '{}'\n"
    (problem,) = problems(agent.format("a", "acme") + agent.format("b", "other"))
    assert problem.startswith("error: Agent b") and "api_key" in problem


def test_a_setting_that_refers_to_a_missing_secret():
    with load() as project:
        project.runtime.set_setting("shop.refund", "api_key", {"secret": "pay"})
    (problem,) = problems()
    assert "shop.refund" in problem and "sayso secrets set pay" in problem


def test_a_stored_value_that_no_tool_declares_comes_with_the_command_that_removes_it():
    Path("shop.py").write_text(TOOLS.replace("api_key: SecretStr", "currency: str = 'EUR'"))
    (problem,) = problems()
    sayso(*shlex.split(problem.partition(": sayso ")[2])).ok()
    assert problems() == []


def test_remote_tools_that_are_unclassified_held_or_do_not_fit_a_condition():
    offer(read={"type": "object", "properties": {"path": {"type": "string"}}, "additionalProperties": False})
    (unclassified,) = problems(FILES)
    assert "sayso tools set-operation files read --severity" in unclassified
    offer(read={"type": "object", "properties": {"file": {"type": "string"}}, "additionalProperties": False})
    rule = "[[rules]]\nsource = 'files'\noperation = '*'\nseverity = 'read-only'\ndeny_when = 'args.path == \"x\"'"
    unfit, held = problems(FILES + rule)
    assert unfit.startswith("error") and "deny_when does not fit files.read" in unfit
    assert held.startswith("warning") and "sayso tools accept files" in held


def test_only_a_tool_that_cannot_be_used_is_named():
    by_id = {"$id": "urn:odd", "properties": {"a": {"$ref": "urn:odd#/$defs/word"}}, "$defs": {"word": {}}}
    offer(odd=by_id, wrong={"type": "array"})
    Path("sayso.toml").write_text(SHOP + FILES)
    with load() as project:
        project.runtime.admin.set_rule(Rule(source="files", operation="*", severity="read-only"))
    (wrong,) = problems(FILES + "[agents.a]\nmodel = 'gemini:m'\napi_key = 'k'\ntools = ['files.*']")
    assert "files.wrong cannot be called" in wrong


def test_a_store_that_has_lost_commits_is_an_error():
    shutil.copytree(".sayso", "backup")
    with load() as project:
        project.runtime.call("shop.find", {"order": "A17"})
    shutil.rmtree(".sayso")
    shutil.copytree("backup", ".sayso")
    (problem,) = problems()
    assert problem.startswith("error: The store has lost commits") and "sayso store acknowledge" in problem
