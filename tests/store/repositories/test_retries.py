"""A write in doubt and its retries ask for the same thing. Once one has succeeded, the next approver is told."""

import pytest

from sayso import OutcomeUnknown
from sayso.testing import call
from tests.kit import scripted
from tests.runtime.pipeline.test_deduplication import Bank, pay


def approve_and_resume(runtime, waiting):
    runtime.approve(waiting.id, by="dana")
    return runtime.resume(waiting.run_id).calls[0]


def assert_held_for(held, succeeded):
    assert (held.status, held.repeat, held.earlier_attempt) == ("pending", True, succeeded.id)
    assert f"has succeeded ({succeeded.id})" in held.reason


@pytest.mark.parametrize("settled", ["by a person", "by a person, first", "by reconcile"])
def test_a_call_that_did_not_happen_is_not_run_again_once_its_retry_has_succeeded(open_runtime, settled):
    bank = Bank(OutcomeUnknown(), **({"reconcile": lambda: False} if "reconcile" in settled else {}))
    runtime = open_runtime(tools=[bank.pay])
    first, retry = pay(runtime), pay(runtime)
    if "first" in settled:
        runtime.resolve(first.id, happened=False, by="dana")
    assert approve_and_resume(runtime, retry).status == "ok"
    if settled == "by a person":
        runtime.resolve(first.id, happened=False, by="dana")
    assert_held_for(open_runtime(tools=[bank.pay]).resume(first.run_id).calls[0], retry)
    assert len(bank.keys) == 2
    assert (approve_and_resume(runtime, first).status, len(bank.keys)) == ("ok", 3)


@pytest.mark.parametrize("happened", [True, False])
@pytest.mark.parametrize("approved", ["before", "after"])
def test_a_retry_is_asked_about_again_once_the_first_call_has_succeeded(open_runtime, happened, approved):
    bank = Bank(OutcomeUnknown())
    runtime = open_runtime(tools=[bank.pay])
    first, retry = pay(runtime), pay(runtime)
    if approved == "before":
        runtime.approve(retry.id, by="dana")
    runtime.resolve(first.id, happened=happened, by="dana")
    assert runtime.resume(first.run_id).calls[0].status == "ok"
    if approved == "after":
        runtime.approve(retry.id, by="dana")
    assert_held_for(runtime.resume(retry.run_id).calls[0], first)
    assert len(bank.keys) == (1 if happened else 2)
    assert approve_and_resume(runtime, retry).status == "ok"


def test_of_two_approved_retries_only_one_runs(open_runtime):
    bank = Bank(OSError())
    runtime = open_runtime(tools=[bank.pay])
    first, one, other = pay(runtime), pay(runtime), pay(runtime)
    runtime.resolve(first.id, happened=False, by="dana")
    assert approve_and_resume(runtime, one).status == "ok"
    assert_held_for(approve_and_resume(runtime, other), one)
    assert (pay(runtime).status, len(bank.keys)) == ("ok", 3)  # a new call retries nothing


def test_an_old_approval_does_not_cover_a_retry_that_succeeded_since(open_runtime):
    bank = Bank(OutcomeUnknown(), severity="destructive")
    runtime = open_runtime(tools=[bank.pay])
    agent = scripted(runtime, [bank.pay], call("pay", cents=40), call("pay", cents=40), "Paid.")
    runs = []
    for prompt in ("Pay.", "Try again."):
        runtime.approve((run := agent.run(prompt, user="u1")).pending[0].id, by="dana")
        runs.append(agent.resume(run.id))
    first, retry = (run.calls[0] for run in runs)
    runtime.resolve(first.id, happened=False, by="dana")
    assert_held_for(agent.resume(first.run_id).calls[0], retry)
    assert len(bank.keys) == 2
