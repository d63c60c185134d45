"""Resuming a call whose tool or settings are no longer what they were."""

from dataclasses import replace

import pytest

from sayso import ConfigError, OutcomeUnknown
from sayso.testing import call
from sayso.tools import operations_of
from tests.kit import scripted, statuses
from tests.runtime.pipeline.test_deduplication import Bank, pay
from tests.runtime.test_approved_settings import pay as pay_with_settings


def test_a_tool_that_the_agent_now_declares_is_missed_although_its_switch_is_gone(open_runtime, shop):
    runtime, without_the_tool = open_runtime(tools=[shop.refund]), open_runtime(tools=[shop.get_order])
    agent = scripted(runtime, [], call("refund", order="A", cents=1))
    runtime.admin.switch("agent", "local.refund", True)
    run = agent.run("Refund it")
    runtime.approve(run.pending[0].id, by="dana")
    runtime.admin.switch("agent", "local.refund", None)
    with pytest.raises(ConfigError, match=r"needs the tool local\.refund"):
        scripted(without_the_tool, ["local.*"], "Done").resume(run.id)
    assert statuses(runtime.get_run(run.id)) == ["queued"]


def test_a_lost_write_is_left_to_a_person_if_its_reconcile_lacks_a_setting(open_runtime):
    bank = Bank(OutcomeUnknown(), reconcile=lambda: True)
    lost = pay(open_runtime(tools=[bank.pay]))
    (needs_a_key,) = operations_of(pay_with_settings)
    changed = replace(*operations_of(bank.pay), settings=needs_a_key.settings)
    assert statuses(open_runtime(tools=[changed]).resume(lost.run_id)) == ["unknown"]
