"""Taint belongs to the token."""

import subprocess
import sys

from sayso.services import tokens
from tests.kit import whole_log
from tests.server.accounts import admin
from tests.server.gateway.kit import call_of, connected, ledger, status, taint_of


async def write(client, text):
    return status(await client.call_tool("add_note", {"text": text}))


async def test_taint_holds_on_every_server_until_an_admin_resets_it(serve, location):
    one, two = serve(store=location), serve(store=location)
    store, (token, bearer) = one.project.runtime.store, one.accounts.create_token("desk", agent="support", by="test")
    async with connected(one, bearer) as reader:
        await reader.call_tool("read_mail")
        assert taint_of(store, token.id) == "the result of shop.read_mail"
    async with connected(two, bearer) as client, connected(two, one.token(agent="support")) as other:
        assert [await write(client, "a"), await write(other, "b")] == ["pending", "ok"]
        tokens.reset_taint(one.project.runtime, admin(one.project.runtime, "dana"), token.id)
        assert await write(client, "c") == "ok"
        await one.project.runtime.aapprove(one.project.runtime.calls(status="pending")[0].id, by="dana")
        assert await write(client, "a") == "ok"
    assert taint_of(store, token.id) is None
    assert ledger(one.project) == ["note b", "note c", "note a"]
    assert f'"what":"mark","name":"{token.id}","by":"dana"' in whole_log(one.project.runtime)


async def test_taint_expires_only_after_an_idle_hour(live, token):
    def idle(minutes):
        """Has this many minutes pass for the conversation."""
        query = "UPDATE conversations SET active_at = active_at - ?"
        live.project.runtime.store.db.write(lambda sql: sql.execute(query, (minutes * 60_000,)) and None)

    async with connected(live, token) as client:
        await client.call_tool("read_mail")
        idle(59)
        await client.call_tool("get_order", {"order": "A1"})
        idle(59)
        assert await write(client, "a") == "pending"
        idle(61)
        assert await write(client, "b") == "ok"


async def test_after_a_reset_an_earlier_untrusted_result_cannot_be_read_on(live):
    token, bearer = live.accounts.create_token("desk", agent="support", by="test")
    async with connected(live, bearer) as client:
        first = await client.call_tool("catalogue", {"size": 60_000, "untrusted": True})
        read_on = "sayso_read_result", {"call_id": call_of(first), "offset": 50_000}
        assert status(await client.call_tool(*read_on)) == "ok"
        tokens.reset_taint(live.project.runtime, admin(live.project.runtime), token.id)
        assert status(await client.call_tool(*read_on)) == "failed"
        assert await write(client, "a") == "ok"


def test_resetting_taint_needs_no_sdk_and_stdio_needs_no_web_framework():
    check = (
        "import sys, sayso.cli.tokens; assert 'mcp' not in sys.modules; import sayso.server.gateway.stdio; "
        "assert not {'fastapi', 'jinja2', 'argon2', 'a2a'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
