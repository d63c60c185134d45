"""What may happen between a call's last gate and the transaction that starts the call."""

import asyncio
from dataclasses import replace
from unittest.mock import patch

import pytest

from sayso import Rule
from sayso.runtime.pipeline import deduplication, execution
from sayso.tools import operations_of
from tests.runtime.pipeline.test_deduplication import Bank
from tests.runtime.test_approved_settings import pay as pay_with_settings
from tests.runtime.test_unmatched_rules import Listed


@pytest.fixture
def before_start(monkeypatch):
    """A list of async functions. Each runs once, when a call has passed its gates and is about to start."""
    pending, start = [], execution._start

    async def delayed_start(context, authorized):
        while pending:
            await pending.pop()()
        return await start(context, authorized)

    monkeypatch.setattr(execution, "_start", delayed_start)
    return pending


def listing(bank, **changes):
    return [replace(*operations_of(bank.pay), source="bank", origin=None, remote=True, **changes)]


async def test_a_definition_that_loses_its_pin_just_before_the_start_does_not_run(open_runtime, before_start):
    old, new, source = Bank(), Bank(), Listed()
    source.tools = listing(old)
    rule = Rule(source="bank", operation="pay", severity="mutating-recoverable")
    runtime = open_runtime(tools=[source], rules=[rule])

    async def accept_another_definition():
        source.tools = listing(new, description="Pay from the new account.")
        await runtime.admin.aaccept("bank")

    before_start.append(accept_another_definition)
    made = await runtime.acall("bank.pay", {"cents": 5}, role="operator")
    assert (made.status, old.keys, new.keys) == ("ok", [], [made.id])


@pytest.fixture
async def with_key(open_runtime):
    """A runtime whose tool `pay` has the setting that it needs."""
    rule = Rule(source="local", operation="pay", requires_approval=False)
    runtime = open_runtime(tools=[pay_with_settings], rules=[rule])
    await runtime.admin.aset_secret("bank", "first-key")
    await runtime.aset_setting("pay", "key", {"secret": "bank"})
    return runtime


async def test_a_call_whose_setting_is_removed_just_before_the_start_does_not_run(with_key, before_start):
    before_start.append(lambda: with_key.admin.aunset_setting("pay", "key"))
    made = await with_key.acall("pay", {"cents": 5}, role="operator")
    assert (made.status, made.rule) == ("failed", "settings")


async def test_a_start_checks_the_settings_in_its_own_transaction(with_key, before_start, monkeypatch):
    answers, hold = [], execution._Preconditions.hold

    def hold_without_other_reads(*given):
        with patch.object(with_key.store, "read", side_effect=AssertionError):
            answers.append(hold(*given))
        return answers[-1]

    monkeypatch.setattr(execution._Preconditions, "hold", hold_without_other_reads)
    before_start.append(lambda: with_key.aset_setting("pay", "currency", "USD"))
    assert (await with_key.acall("pay", {"cents": 5}, role="operator")).content == "Paid 5 USD"
    assert (answers[0], answers[-1]) == (False, True)


async def test_a_call_that_is_cancelled_before_its_start_is_stored_never_began(open_runtime, shop, before_start):
    async def cancel():
        task.cancel()
        await asyncio.Future()

    before_start.append(cancel)
    runtime = open_runtime(tools=[shop])
    task = asyncio.ensure_future(runtime.acall("add_note", {"text": "a"}, role="editor"))
    await asyncio.wait([task])
    assert (task.cancelled(), [each.status for each in runtime.calls()], shop.done) == (True, ["cancelled"], [])


def test_a_first_write_leaves_the_search_for_earlier_writes_to_its_start(open_runtime, shop):
    with patch.object(deduplication, "earlier_writes", wraps=deduplication.earlier_writes) as search:
        made = open_runtime(tools=[shop]).call("add_note", {"text": "a"}, role="editor")
    assert (made.status, search.call_count) == ("ok", 0)
