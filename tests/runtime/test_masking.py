"""Credentials are masked from the start, and masking leaves names alone."""

import os
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict

import sayso
from sayso import Runtime, tool
from sayso.core.secrets import Secrets
from sayso.runtime.credentials import database_passwords
from sayso.testing import call
from sayso.tools import operations_of
from tests.kit import scripted, statuses, whole_log

TOML = """
[server]
webhook_url = "http://127.0.0.1:9/never"
webhook_secret = { env = "CREDENTIAL_1" }
[sources.tickets]
kind = "mcp"
command = "true"
env = { TOKEN = { env = "CREDENTIAL_2" } }
[agents.other]
model = "openai-chat:m"
base_url = "http://127.0.0.1:9/v1"
api_key = "value-3-of-the-credential"
headers = { X-Team = { env = "CREDENTIAL_4", prefix = "Team " } }
"""


@tool(severity="read-only")
async def environment() -> list[str]:
    """Show the credentials."""
    return [os.environ[name] for name in sorted(os.environ) if name.startswith("CREDENTIAL_")]


@tool(severity="destructive")
async def postgres_query(password: str, engine: Literal["postgres", "mysql"] = "postgres") -> str:
    """Query."""
    return "rows"


@tool(severity="read-only")
async def postgres() -> str:
    """Show the address."""
    return "app:postgres@db"


def test_the_projects_credentials_are_masked_before_their_first_use(monkeypatch):
    for number in range(1, 7):
        monkeypatch.setenv(f"CREDENTIAL_{number}", f"value-{number}-of-the-credential")
    monkeypatch.setenv("SAYSO_DATABASE_URL", "postgresql://app:value-6-of-the-credential@127.0.0.1:9/never")
    Path("sayso.toml").write_text(TOML)
    with sayso.load(store="store.db") as project:
        project.agents.save("stored", {"model": "openai:m", "api_key": {"env": "CREDENTIAL_5"}}, by="admin")
    with sayso.load(store="store.db") as project:
        agent = scripted(project.runtime, [environment], call("environment"), "Done")
        assert agent.run("Go").calls[0].content == ["[secret]"] * 6
        assert "of-the-credential" not in agent.model.results[0] + whole_log(project.runtime)


@pytest.mark.parametrize("url", ["postgresql://app:p%40ss-1@db/x", "postgres://db/x?user=app&password=p%40ss-1"])
def test_a_databases_password_is_found(url, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "other")
    assert set(database_passwords(url)) == {"p%40ss-1", "p@ss-1", "other"}


@pytest.mark.slow
def test_the_stores_password_is_masked(postgres_url, monkeypatch):
    monkeypatch.setenv("CREDENTIAL_1", conninfo_to_dict(postgres_url)["password"])
    with Runtime(postgres_url, tools=[environment]) as runtime:
        assert runtime.call("environment").content == ["[secret]"]


@pytest.mark.parametrize("value", ["postgres", "query", "local", "password", "engine", "string", "type", "secret"])
def test_a_secret_never_renames_or_disables_a_tool(runtime, value):
    runtime.admin.set_secret("db", value)
    turns = call("postgres_query", password="x", engine="postgres"), call("postgres"), "Done"
    agent = scripted(runtime, [postgres_query, postgres], *turns, name="dba")
    (waiting,) = agent.run("Go").calls
    assert waiting.summary.startswith("Call local.postgres_query with password=")
    assert waiting.schema == agent.model.requests[0].tools[0].schema == operations_of(postgres_query)[0].schema
    runtime.approve(waiting.id, by="dana")
    run = agent.resume(waiting.run_id)
    assert [each.tool for each in run.calls] == ["local.postgres_query", "local.postgres"]
    assert statuses(run) == ["ok", "ok"]
    assert run.calls[1].content == "app:postgres@db".replace(value, "[secret]")


def test_a_secret_is_still_refused_as_an_argument_and_masked_as_an_unknown_name(runtime):
    runtime.admin.set_secret("db", "postgres")
    turns = call("postgres_query", password="postgres"), call("my_postgres"), "Done"
    run = scripted(runtime, [postgres_query], *turns).run("Go")
    assert [(each.tool, each.status) for each in run.calls] == [
        ("local.postgres_query", "blocked"),
        ("my_[secret]", "invalid"),
    ]


def test_ids_and_commands_stay_whole():
    secrets = Secrets()
    for value in ("1234", "sayso"):
        secrets.learn(value)
    kept = f"sayso_read_result, sayso secrets set, call_{'0' * 23}1234"
    assert secrets.scrub(f"{kept}, sayso:1234") == f"{kept}, [secret]:[secret]"


@given(st.lists(st.sampled_from(["postgres", "_query", "postgres_query", "query-long", " ", "-", "x"]), max_size=8))
def test_a_secret_is_left_only_inside_a_whole_name(pieces):
    secrets = Secrets()
    secrets.public.add(["postgres_query"])
    secrets.learn("postgres")
    secrets.learn("query-long")
    masked = secrets.scrub("".join(pieces))
    assert "query-long" not in masked and "postgres" not in masked.replace("postgres_query", "")
