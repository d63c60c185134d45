"""Reading credentials from the store when a source or a model needs them."""

import asyncio

import pytest

from sayso import Agent
from sayso.sources import McpSource
from sayso.store.repositories import secrets
from tests.cli import model_server


def is_on_event_loop():
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


@pytest.fixture
def reads(runtime, monkeypatch):
    """For each secret that is read from now on, its name and whether the event loop waited for a network."""
    runtime.admin.set_secret("key", "the-stored-value")
    found, get = [], secrets.get

    def noting(tx, key, secret_id):
        found.append((secret_id.name, is_on_event_loop() and not runtime.store.is_embedded))
        return get(tx, key, secret_id)

    monkeypatch.setattr(secrets, "get", noting)
    return found


@pytest.mark.parametrize("credentials", [{"api_key": {"secret": "key"}}, {"headers": {"X-Key": {"secret": "key"}}}])
def test_a_models_credential_is_read_once_and_off_the_event_loop(runtime, reads, credentials):
    with model_server.ModelServer(otherwise=lambda request: "Hi") as server:
        options = {"api_key": "none"} | credentials
        agent = Agent(name="clerk", model="openai-chat:test", base_url=server.url, runtime=runtime, **options)
        assert agent.run("Hello").output == "Hi"
    assert reads == [("key", False)]


def test_a_sources_credential_is_read_once_and_off_the_event_loop(runtime, reads):
    runtime.catalog.add([McpSource("shop", command="no-such-program", env={"KEY": {"secret": "key"}})])
    for _ in range(2):
        assert "no-such-program" in runtime.admin.tools().down["shop"]
    assert reads == [("key", False)]
