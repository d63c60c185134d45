"""`sayso.toml`, as people write and save it."""

from pathlib import Path

import pytest

from sayso import ConfigError, NotFound, load

TOOLS = '''
from sayso import tool

@tool(severity="mutating-recoverable")
def credit(order: str, cents: int) -> str:
    """Credit an order."""
    return "Credited"

def plain(order: str) -> str:
    """Not a tool by itself."""
    return order
'''
SHOP = '[sources.shop]\nkind = "python"\nmodule = "lib/shop.py"\nfunctions = ["plain"]\n'
RULE = '[[rules]]\nsource = "shop"\noperation = "credit"\n'
CLEAN = f"""
retention = "90d"

[limits]
tool_timeout = "5s"

{SHOP}
[agents.clerk]
model = "openai-chat:test"
instructions = '''
Grüße.
Be brief.'''
role = "editor"
tools = ["shop.*"]
budget = {{ calls = 5 }}
shields = [{{ kind = "secrets" }}]

[[rules]]
source = "shop"
operation = "plain"
severity = "read-only"
tier_grants = ["reader", "editor"]

{RULE}deny_when = "args.cents > 100"
"""


@pytest.fixture(autouse=True)
def tools(own_folder):
    Path("lib").mkdir()
    Path("lib/shop.py").write_text(TOOLS)


def loaded(text):
    Path("sayso.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load()


def meaning(project):
    agent, runtime = project.agents["clerk"], project.runtime
    of_agent = agent.instructions, agent.profile.tiers, agent.tools, agent.budget, len(agent.shields)
    return of_agent, runtime.catalog.rules, list(runtime.catalog.operations), runtime.limits, runtime.store.retention


def test_a_project_loads_without_touching_the_store_and_its_rules_hold():
    with loaded(CLEAN) as project:
        assert not Path(".sayso").exists()
        agent, runtime = project.agents["clerk"], project.runtime
        assert (agent.instructions, agent.budget.calls, runtime.store.retention) == ("Grüße.\nBe brief.", 5, 90 * 86400)
        statuses = [
            runtime.call("shop.credit", {"order": "A", "cents": cents}, agent=agent).status for cents in (100, 101)
        ]
        assert statuses == ["ok", "denied"]
        assert runtime.call("shop.plain", {"order": "A"}).content == "A"
        with pytest.raises(NotFound, match="Did you mean 'clerk'"):
            project.agents["clerc"]


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("\nretention", "\ufeffretention"),
        ("\n", "\r\n"),
        ('"read-only"', '"Read-Only"'),
        ('"read-only"', '"read_only"'),
        ('role = "editor"', 'role = " Editor "'),
        ('"python"', '"Python"'),
        ('"lib/shop.py"', r"'lib\shop.py'"),
        ('"lib/shop.py"', '"./lib/shop.py"'),
        ('["shop.*"]', '"shop.*"'),
        ('["reader", "editor"]', '"editor, reader"'),
        ('"90d"', '"90 days"'),
    ],
)
def test_a_file_as_people_type_it_means_the_same(clean, typed):
    assert clean in CLEAN
    assert meaning(loaded(CLEAN.replace(clean, typed))) == meaning(loaded(CLEAN))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[agent.a]", "'agent'. Did you mean 'agents'"),
        ("[agents.a]\nmodle = 'x'", r"\[agents.a\].*'modle'. Did you mean 'model'"),
        ("[agents.a]\nmodel = 'antropic:m'", "Did you mean 'anthropic'"),
        ("[agents.a]\nrole = 'boss'", "reader, editor, operator"),
        ("[agents.a]\nmax_steps = 'many'", "max_steps"),
        ("[agents.a]\ntools = ['shp.*']\n" + SHOP, "Did you mean 'shop'"),
        ("[agents.a]\nshields = [{ kind = 'secret' }]", "Did you mean 'secrets'"),
        ("[agents.'a b']", "name of an agent"),
        ("[sources.s]\nmodule = 'x.py'", "'kind' is missing"),
        ("[sources.s]\nkind = 'pyhton'", "Did you mean 'python'"),
        ("[sources.s]\nkind = 'python'", "'module' is missing"),
        ("[sources.s]\nkind = 'python'\nmodule = 'lib/shp.py'", "Did you mean 'shop.py'"),
        ("[sources.s]\nkind = 'mcp'\ncomand = 'x'", "Did you mean 'command'"),
        ("[sources.s]\nkind = 'agent'\nagent = 'nobody'", "no agent 'nobody'"),
        ('[sources.s]\nkind = "python"\nmodule = "C:\\Users\\x.py"', "single quotes"),
        (RULE, "'shop', which is not declared"),
        (SHOP + RULE + "severty = 'read-only'", "number 1.*Did you mean 'severity'"),
        (SHOP + RULE + "deny_when = 'args.amount > 1'", "amount.*cents"),
        (SHOP + RULE + "severity = 'destructive'\ntier_grants = ['reader']", "cannot be granted"),
        ("[limits]\nargument_bytes = 0", "above 0"),
        ("retention = 'soon'", "not a duration"),
        ("plugins = ['absent']", "No plugin 'absent'"),
        ("a = 1\nb = ", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("# Grüße".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_fault_is_one_line_that_names_the_file(text, words):
    with pytest.raises(ConfigError, match=rf"sayso\.toml: .*{words}") as raised:
        loaded(text)
    assert "\n" not in str(raised.value)


def test_an_empty_file_and_no_file_are_projects(tmp_path):
    assert load().folder == loaded("").folder == tmp_path
    with pytest.raises(ConfigError, match="no file or folder"):
        load("elsewhere")


def test_paths_are_relative_to_the_file(tmp_path, tmp_path_factory, monkeypatch):
    loaded(CLEAN)
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    for place in (tmp_path, tmp_path / "sayso.toml"):
        runtime = load(place).runtime
        assert "shop.credit" in runtime.catalog.operations
        assert runtime.store.location == str(tmp_path / ".sayso" / "sayso.db")


@pytest.mark.parametrize("value", ['"6M"', '"6m"', "90", "true"])
def test_a_retention_that_may_be_misread_is_refused(value):
    Path("sayso.toml").write_text(f"retention = {value}")
    with pytest.raises(ConfigError, match=r"days|true or false"):
        load()


@pytest.mark.parametrize(("line", "told"), [("plugins =\u00a0[]", "no-break space"), ("```toml", "grave accent")])
def test_a_stray_character_is_named(line, told):
    Path("sayso.toml").write_text(line, "utf-8")
    with pytest.raises(ConfigError, match=told):
        load()


def test_an_agent_that_another_process_removed_is_gone_here_too():
    loaded(CLEAN)
    with load() as server, load() as command:
        command.agents.save("temp", {"role": "editor", "tools": ["shop.*"]})
        arguments = {"order": "A", "cents": 1}
        assert server.runtime.call("shop.credit", arguments, agent="temp", user="u1").status == "ok"
        command.agents.remove("temp")
        with pytest.raises(ConfigError, match="no agent 'temp'"):
            server.runtime.call("shop.credit", arguments, agent="temp", user="u1")
