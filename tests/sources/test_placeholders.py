"""What is pasted from an MCP client's configuration is refused, with the form that was meant."""

import pytest

from sayso import ConfigError, load
from sayso.sources import A2ASource, LlamaStackSource, McpSource


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("${env:MY_KEY}", 'KEY = { env = "MY_KEY" }'),
        ("${MY_KEY}", 'KEY = { env = "MY_KEY" }'),
        ("${MY_KEY:-hunter22}", 'KEY = { env = "MY_KEY" }'),
        ("$MY_KEY", 'KEY = { env = "MY_KEY" }'),
        ("%MY_KEY%", 'KEY = { env = "MY_KEY" }'),
        ("%K%", 'KEY = { env = "K" }'),
        ("$env:K", 'KEY = { env = "K" }'),
        ("Bearer $Env:my_key", 'KEY = { env = "my_key", prefix = "Bearer " }'),
        ("{{K}}", 'KEY = { env = "K" }'),
        ("{{ MY_KEY }}", 'KEY = { env = "MY_KEY" }'),
        ("{env:MY_KEY}", 'KEY = { env = "MY_KEY" }'),
        ("Bearer ${env:MY_KEY}", 'KEY = { env = "MY_KEY", prefix = "Bearer " }'),
        ("hunter22:${MY_KEY}", 'KEY = { env = "MY_KEY", prefix = "..." }'),
        ("${input:api-key}", 'KEY = { secret = "api-key" }, and run: sayso secrets set api-key'),
        ("${{ secrets.MY_KEY }}", 'KEY = { secret = "MY_KEY" }'),
        ("${user_config.api_key}", 'KEY = { secret = "api_key" }'),
        ("$HOME/bin:$PATH", 'put all of it in a variable and write KEY = { env = "NAME" }'),
        ("{file:~/.key}", 'KEY = { secret = "key" }'),
        ("${workspaceFolder}/data", "Write the value itself"),
        ({"env": "${MY_KEY}"}, 'KEY = { env = "MY_KEY" }'),
    ],
)
def test_a_placeholder_in_a_credential(value, advice):
    for make in (
        lambda: McpSource("s", command="x", env={"KEY": value}),
        lambda: McpSource("s", url="http://127.0.0.1", headers={"KEY": value}),
        lambda: A2ASource("s", url="http://127.0.0.1", headers={"KEY": value}),
        lambda: LlamaStackSource("s", url="http://127.0.0.1", tool_group="g", headers={"KEY": value}),
    ):
        with pytest.raises(ConfigError) as caught:
            make()
        assert advice in str(caught.value) and "hunter22" not in str(caught.value)


@pytest.mark.parametrize(
    "keys",
    [
        {"url": "https://${env:HOST}/mcp"},
        {"url": "https://127.0.0.1/mcp?key=${KEY}"},
        {"command": "${userHome}/bin/server"},
        {"command": "x", "cwd": "${workspaceFolder}"},
        {"command": "npx", "args": ["server", "$HOME/docs"]},
        {"command": "npx", "args": ["server", "--key=${KEY}"]},
        {"command": "docker", "args": ["run", "-e", "KEY=${KEY}", "image"], "env": {"KEY": "k"}},
        {"command": "bash", "args": ["-c", "server ${env:KEY}"]},
    ],
)
def test_a_placeholder_elsewhere(keys):
    with pytest.raises(ConfigError, match=r"has the placeholder .* Write the value itself, or pass it in `env`"):
        McpSource("s", **keys)


@pytest.mark.parametrize(
    "keys",
    [
        {"command": "x", "env": {"A": "pa$$WORD", "B": "$2b$12$ABC", "C": '{"a": 1}', "D": "100%", "E": "$5"}},
        {"url": "https://127.0.0.1/a%2FB%C3%A4?$filter=x&y=%E2%82%AC"},
        {"command": "/bin/sh", "args": ["-c", 'exec server --key "${KEY}" $HOME']},
        {"command": "docker", "args": ["run", "image", "sh", "-c", "server $PORT"]},
        {"command": "pwsh.exe", "args": ["-Command", "server ${env:KEY}"]},
        {"command": "pwsh", "args": ["-Command", "server $env:KEY"]},
        {"command": "x", "args": ["--format", "{{.ID}} {{name}}", "--date=%Y%m%d", "%C3%A4"]},
        {"command": "node", "args": ["-e", "console.log(`${process.pid}`)"]},
        {"command": "npx", "args": ["mcp-remote", "--header", "Authorization:${AUTH}"], "env": {"AUTH": {"env": "A"}}},
    ],
)
def test_what_is_no_placeholder_or_is_expanded_by_the_child_passes(keys):
    assert McpSource("s", **keys).name == "s"


def test_the_error_says_how_to_pass_an_argument_that_only_looks_like_a_placeholder():
    with pytest.raises(ConfigError, match="If the child expands it itself, list name in `env`"):
        McpSource("s", command="x", args=["--format", "${name}.txt"])
    assert McpSource("s", command="x", args=["--format", "${name}.txt"], env={"name": ""}).name == "s"


def test_a_project_names_the_table_and_the_key(tmp_path):
    (tmp_path / "sayso.toml").write_text('[sources.m]\nkind = "mcp"\ncommand = "x"\nenv = { KEY = "${env:MY_KEY}" }\n')
    with pytest.raises(ConfigError, match=r"\[sources.m\].*`env.KEY`.*\$\{env:MY_KEY\}"):
        load()
