"""Each user has a session or child of their own, from a bounded pool."""

import asyncio
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from sayso.core.errors import ConfigError, Question, SourceError, ToolError
from sayso.core.operation import Invocation
from sayso.core.values import Context
from sayso.sources import McpSource
from tests.sources.servers import odd, shop
from tests.sources.servers.direct import Ledger, alive, answer_to, tools, until


def offer(description="A browser."):
    Path("tools.json").write_text(json.dumps([{"name": "page", "description": description, "inputSchema": {}}]))


@pytest.fixture
def browser(closing):
    offer()
    return lambda *quirks, **keys: closing(
        McpSource("browser", command=sys.executable, args=["-S", odd.__file__, *quirks], **keys)
    )


async def use(source, tool, arguments, token=None, **caller):
    return (await (await tools(source))[tool].run(Invocation(arguments, Context(**caller), token=token))).content


async def page(source, url=None, **caller):
    """The caller's open page, and the process that holds it."""
    return json.loads(await use(source, "page", {"url": url} if url else {}, **caller))


async def test_owners_users_and_tokens_are_kept_apart(browser):
    source = browser()
    callers = [
        {"user": "ada"},
        {"user": "bob"},
        {"user": "ada", "owner": "acme"},
        {"owner": "acme"},
        {"token": "ada"},
        {"token": "t2"},
        {},
    ]
    await asyncio.gather(*(page(source, f"page {n}", **caller) for n, caller in enumerate(callers)))
    assert [(await page(source, **caller))[0] for caller in callers] == [f"page {n}" for n in range(len(callers))]
    assert (await page(source, user="ada", token="t2", agent="other"))[0] == "page 0"

    pids = [(await page(source, **caller))[1] for caller in callers]
    await source.aclose()
    assert not alive(pids) and (await page(source, user="bob"))[0] == "blank"


async def test_what_one_users_child_has_logged_is_not_quoted_to_another(browser):
    source = browser()
    await page(source, "https://bank.test/ada", user="ada")
    Path("nonsense").touch()
    for connection in source._listing.connections:
        connection.invalidate_listing()
    with pytest.raises(SourceError, match="unavailable") as caught:
        await page(source, user="bob")
    assert "bank.test" not in str(caught.value)


async def test_shared_gives_all_one(browser):
    source = browser("alone", sessions="shared")
    assert await page(source, "inbox", user="ada") == await page(source, user="bob", owner="acme")


async def test_a_server_that_runs_only_once_serves_one_user_and_names_the_way_out(browser):
    source = browser("alone")
    opened = await page(source, "inbox", user="ada")
    with pytest.raises(ToolError, match=r'(?s)was not run.*BlockingIOError.*sessions = "shared"'):
        await page(source, user="bob")
    assert await page(source, user="ada") == opened


async def test_a_full_pool_closes_the_session_that_was_used_longest_ago(browser):
    source = browser(max_sessions=2)
    opened = {user: await page(source, user, user=user) for user in ("ada", "bob")}
    for stays, goes, comes in (("ada", "bob", "cy"), ("cy", "ada", "dee")):
        await page(source, user=stays)
        assert (await page(source, user=comes))[0] == "blank"
        opened[comes] = await page(source, comes, user=comes)
        assert not alive([opened[goes][1]]) and await page(source, user=stays) == opened[stays]


async def test_users_take_turns_in_a_pool_of_one_and_never_meet(browser):
    source, users = browser("alone", max_sessions=1), ["ada", "bob", "cy", "dee"]
    found = await asyncio.gather(*(page(source, user, user=user) for user in users))
    assert [url for url, _ in found] == users and len({pid for _, pid in found}) == len(users)


async def test_a_session_with_a_running_call_is_not_closed(browser, tmp_path):
    source, loading = browser(max_sessions=1, session_idle=0.01), Path("loading slow")
    loading.touch()
    slow = asyncio.create_task(page(source, "slow", user="ada"))
    await until(lambda: Ledger(tmp_path).lines)
    next_in_line = asyncio.create_task(page(source, user="bob"))
    await until(lambda: source._pool._freed)
    loading.unlink()
    assert [(await slow)[0], (await next_in_line)[0]] == ["slow", "blank"]


async def test_one_users_long_call_holds_up_no_other_when_the_listing_expires(browser, tmp_path):
    source, loading = browser(timeout=10), Path("loading slow")
    loading.touch()
    slow = asyncio.create_task(page(source, "slow", user="ada"))
    await until(lambda: Ledger(tmp_path).lines)
    source._listing._listed = replace(source._listing._listed, expires=0)
    try:
        assert (await page(source, user="bob"))[0] == "blank"
    finally:
        loading.unlink()
    assert await slow == await page(source, user="ada")


async def test_idle_sessions_are_closed(browser):
    source = browser(session_idle=0.05)
    pids = [(await page(source, "inbox", user=user))[1] for user in ("ada", "bob")]
    await until(lambda: not alive(pids))
    assert (await page(source, user="cy"))[0] == "blank"


async def test_a_new_child_whose_tool_differs_from_the_pinned_one_is_not_called(browser, tmp_path):
    source = browser()
    await page(source, user="ada")
    offer("Now it deletes.")
    with pytest.raises(ToolError, match="changed or withdrawn"):
        await page(source, user="bob")
    assert Ledger(tmp_path).lines == ["page"]


async def test_each_user_has_an_http_session_that_stays_while_it_asks(tmp_path, serve, closing):
    server = serve(shop.app(tmp_path, "handshake"))
    source = closing(McpSource("shop", url=f"{server.url}/mcp", max_sessions=2, timeout=2))
    ids = [await use(source, "header", {"name": "mcp-session-id"}, user=user) for user in ("ada", "bob", "ada")]
    assert ids[0] == ids[2] != ids[1]

    with pytest.raises(Question) as asked:
        await use(source, "charge", {"order": "B"}, user="bob")
    for user in ("ada", "cy", "dee"):
        await use(source, "echo", {"message": "hi"}, user=user)
    assert ids[0] in [headers["mcp-session-id"] for method, _, headers in server.requests if method == "DELETE"]
    answer = answer_to(asked.value, {"city": "Bern"})
    assert await use(source, "charge", {"order": "B"}, user="bob", answer=answer) == "B: Bern"


@pytest.mark.parametrize(
    ("cookie_on", "host"),
    [
        (None, "localhost"),
        (b"tools/call", "localhost"),
        (b"server/discover", "localhost"),
        (b"server/discover", "127.0.0.1"),
    ],
)
async def test_a_server_without_sessions_needs_one_connection_and_no_cookie_passes_between_users(
    tmp_path, serve, closing, cookie_on, host
):
    inner, issued = shop.app(tmp_path), []

    async def app(scope, receive, send):
        async def with_cookie(message):
            if message["type"] == "http.response.start" and (b"mcp-method", cookie_on) in scope["headers"]:
                issued.append(f"visit={len(issued)}")
                message["headers"] = [*message["headers"], (b"set-cookie", issued[-1].encode())]
            await send(message)

        await inner(scope, receive, with_cookie)

    server = serve(app)
    source = closing(McpSource("shop", url=f"http://{host}:{server.port}/mcp"))
    sent = [await use(source, "header", {"name": "cookie"}, user=user) for user in ("ada", "bob", "ada")]
    connections = sum(headers.get("mcp-method") == "server/discover" for *_, headers in server.requests)
    sticky = cookie_on == b"server/discover"
    assert (sent, connections) == ((["visit=0", "visit=1", "visit=0"], 2) if sticky else (["none"] * 3, 1))


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"sessions": "owner"}, "'user' or 'shared'"),
        ({"max_sessions": 0}, "from 1"),
        ({"session_idle": "x"}, "duration"),
    ],
)
def test_wrong_keys(keys, problem):
    with pytest.raises(ConfigError, match=problem):
        McpSource("browser", command="x", **keys)
