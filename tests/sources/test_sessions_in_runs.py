"""The pool of sessions behind the pipeline, which knows callers' tokens and waiting calls."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sayso import Agent, Rule
from sayso.core.threads import block, run_on_background_loop
from sayso.runtime import removal
from sayso.sources import McpSource
from tests.sources.servers import odd
from tests.sources.servers.direct import alive, until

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


def test_a_write_that_times_out_while_its_session_starts_has_certainly_failed(browsing, open_runtime):
    script = 'while [ -e slow ]; do sleep 0.02; done; exec "$0" -S "$1"'
    source = McpSource("browser", command="sh", args=["-c", script, sys.executable, odd.__file__])
    rule = Rule(source="browser", operation="say", severity="mutating-recoverable", timeout=1)
    runtime = open_runtime(tools=[source], rules=[RULES[0], rule])
    page(runtime, user="ada")
    Path("slow").touch()
    try:
        call = runtime.call("browser.say", {}, role="operator", user="bob")
    finally:
        Path("slow").unlink()
    assert (call.status, call.uncertain) == ("failed", False) and "was not run" in call.content
    page(runtime, user="bob")
    assert "say" not in Path("ledger").read_text()
    assert runtime.call("browser.say", {}, role="operator", user="bob").status != "pending"
    assert Path("ledger").read_text().count("say") == 1


def erase(runtime):
    runtime.erase(user="ada")


def remove(runtime):
    runtime.store.db.write(lambda sql: removal.detach_user(sql, "ada"))


def process_of(runtime, **caller):
    return json.loads(runtime.call("browser.page", {}, **caller).content)[1]


@pytest.mark.parametrize("end", [erase, remove])
@pytest.mark.parametrize("users", [("ada", "bob"), ("bob", "ada")])  # the first has the connection that also lists
def test_a_new_user_does_not_get_the_session_of_an_old_one_of_that_name(browsing, open_runtime, end, users):
    runtime = browsing()
    for user in users:
        page(runtime, f"{user}'s bank", user=user)
    old = process_of(runtime, user="ada")
    end(open_runtime())  # which has no pool, like the command line
    assert (page(runtime, user="ada"), page(runtime, user="bob")) == ("blank", "bob's bank")
    assert not alive([old])
    assert (page(runtime, "news", user="ada"), page(runtime, user="ada")) == ("news", "news")


def test_a_new_agent_does_not_get_the_session_of_a_removed_ones_callers(browsing):
    runtime = browsing()
    page(runtime, "bank", agent="desk", token="stdio:desk")
    page(runtime, "basket", agent="desk", user="ada")
    removal.remove_agent(runtime.store, "desk", "dana")
    assert (page(runtime, agent="desk", token="stdio:desk"), page(runtime, user="ada")) == ("blank", "basket")


def test_a_removed_users_call_that_still_runs_keeps_its_session_to_itself(browsing):
    runtime, loading = browsing(), Path("loading bank")
    loading.touch()
    with ThreadPoolExecutor() as threads:
        try:
            old = threads.submit(page, runtime, "bank", user="ada")
            block(until(Path("ledger").exists))
            remove(runtime)
            assert page(runtime, user="ada") == "blank"
        finally:
            loading.unlink()
    assert (old.result(), page(runtime, user="ada")) == ("bank", "blank")


def test_the_sweep_closes_an_erased_users_session_though_it_is_not_idle_yet(browsing):
    runtime = browsing()
    ada, bob = process_of(runtime, user="ada"), process_of(runtime, user="bob")
    erase(runtime)
    block(run_on_background_loop(runtime.catalog.sources["browser"]._pool._close_idle()))
    block(until(lambda: not alive([ada])))
    assert process_of(runtime, user="bob") == bob
