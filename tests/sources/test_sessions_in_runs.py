"""The pool of sessions behind the pipeline, which knows callers' tokens and waiting calls."""

import json
import sys
from pathlib import Path

import pytest

from sayso import Agent, Rule
from sayso.sources import McpSource
from tests.sources.servers import odd

RULES = [
    Rule(source="browser", operation="page", severity="read-only"),
    Rule(source="browser", operation="say", severity="destructive"),
]


@pytest.fixture
def browsing(open_runtime):
    Path("tools.json").write_text(json.dumps([{"name": name, "inputSchema": {}} for name in ("page", "say")]))
    return lambda **keys: open_runtime(
        tools=[McpSource("browser", command=sys.executable, args=["-S", odd.__file__], **keys)], rules=RULES
    )


def page(runtime, url=None, **caller):
    return json.loads(runtime.call("browser.page", {"url": url} if url else {}, **caller).content)[0]


@pytest.mark.parametrize("key", ["user", "token"])
def test_a_session_stays_while_its_callers_call_waits_for_approval(browsing, key):
    runtime, ada, bob, cy = browsing(max_sessions=2), {key: "ada"}, {key: "bob"}, {key: "cy"}
    page(runtime, "basket", **ada)
    checkout = runtime.call("browser.say", {}, role="operator", **ada)
    assert checkout.status == "pending"
    assert (page(runtime, "news", **bob), page(runtime, **cy)) == ("news", "blank")
    assert (page(runtime, **ada), page(runtime, **bob)) == ("basket", "blank")

    runtime.reject(checkout.id, by="dana")
    assert (page(runtime, **cy), page(runtime, **ada)) == ("blank", "blank")


def test_a_pool_that_is_full_of_waiting_calls_runs_nothing_and_says_so(browsing):
    runtime = browsing(max_sessions=1, timeout=2)
    page(runtime, "basket", user="ada")
    runtime.call("browser.say", {}, role="operator", user="ada")
    refused = runtime.call("browser.page", {}, user="bob")
    assert refused.status == "failed" and "was not run" in refused.content and "`max_sessions`" in refused.content
    assert page(runtime, user="ada") == "basket"


def test_another_owners_waiting_call_holds_no_session_of_the_same_user_name(browsing):
    runtime = browsing(max_sessions=1)
    acme, zenith = (
        Agent(name=name, owner=name, role="operator", tools=["browser.*"], runtime=runtime)
        for name in ("acme", "zenith")
    )
    assert runtime.call("browser.say", {}, agent=zenith, user="ada").status == "pending"
    page(runtime, "basket", agent=acme, user="ada")
    assert page(runtime, agent=zenith, user="ada") == "blank"
