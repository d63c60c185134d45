"""An edited call's summary is the tool's own, and describes only what would run."""

import asyncio
import itertools
from types import SimpleNamespace
from typing import Annotated

import pytest
from pydantic import AfterValidator

from sayso import Agent, Context, Rule, Settings, tool
from sayso.runtime import listing_wait
from sayso.runtime.pipeline import summaries
from sayso.testing import ScriptedModel, call
from tests.core.test_transitions import CALL, WRITE, after
from tests.kit import scripted
from tests.runtime.pipeline.test_deduplication import Bank

PLAIN = "Call local.pay with cents=7"


class Payments(Settings):
    currency: str = "EUR"


def describe(cents: int, settings: Payments, ctx: Context):
    return f"Pay {700 // cents} {settings.currency} to {ctx.user}"


@tool(severity="destructive", describe_action=describe)
def pay(cents: int, settings: Payments) -> str:
    """Pay."""
    return "Paid"


@pytest.fixture(params=[False, True], ids=["one approver", "separate approver"])
def rules(request):
    return [Rule(source="local", operation="*", separate_approver=True)] if request.param else []


@pytest.fixture
def runtime(open_runtime, rules):
    return open_runtime(tools=[pay], rules=rules)


@pytest.fixture
def waiting(runtime):
    return runtime.call("pay", {"cents": 5}, role="operator", user="mei").id


def test_the_tool_describes_the_edited_arguments(runtime, waiting, open_runtime):
    runtime.approve(waiting, by="dana", arguments={"cents": 7})
    assert open_runtime().get_call(waiting).summary == "Pay 100 EUR to mei"


def test_a_process_without_the_tool_lists_the_arguments(waiting, open_runtime):
    assert open_runtime().approve(waiting, by="dana", arguments={"cents": 7}).summary == PLAIN


def test_a_description_that_fails_does_not_stop_the_edit(runtime, waiting):
    assert runtime.approve(waiting, by="dana", arguments={"cents": 0}).summary == "Call local.pay with cents=0"


def test_settings_that_the_approval_does_not_cover_are_not_described(runtime, waiting):
    runtime.set_setting("pay", "currency", "USD")
    assert runtime.approve(waiting, by="dana", arguments={"cents": 7}).summary == PLAIN


def test_another_definition_of_the_tool_does_not_describe_the_call(waiting, open_runtime):
    @tool(severity="destructive", name="pay", describe_action=lambda cents: f"Charge {cents}")
    def charge(cents: int, settings: Payments) -> str:
        """Charge."""

    assert open_runtime(tools=[charge]).approve(waiting, by="dana", arguments={"cents": 7}).summary == PLAIN


def test_another_customers_object_does_not_describe_the_call(open_runtime, rules):
    class Account:
        def __init__(self, customer):
            self.customer = customer

        @tool(severity="destructive", describe_action=lambda self, cents: f"Pay {cents} to {self.customer}")
        def pay(self, cents: int) -> str:
            """Pay."""

    here, elsewhere = open_runtime(rules=rules), open_runtime(rules=rules)
    mine, _theirs = (
        Agent(ScriptedModel(), name="clerk", role="operator", tools=[Account(customer).pay], runtime=runtime)
        for customer, runtime in (("mei", here), ("kwame", elsewhere))
    )
    first, second = (here.call("pay", {"cents": cents}, agent=mine, user="mei").id for cents in (1, 2))
    assert elsewhere.approve(first, by="dana", arguments={"cents": 7}).summary == PLAIN
    assert here.approve(second, by="dana", arguments={"cents": 8}).summary == "Pay 8 to mei"


def test_an_edit_that_is_read_otherwise_each_time_is_not_described(open_runtime):
    numbers = itertools.count()

    @tool(severity="destructive", describe_action=lambda cents: f"Pay {cents}")
    def pay(cents: Annotated[int, AfterValidator(lambda cents: cents + next(numbers))]) -> None:
        """Pay."""

    waiting = (runtime := open_runtime(tools=[pay])).call("pay", {"cents": 1}, role="operator")
    assert runtime.approve(waiting.id, by="dana", arguments={"cents": 7}).summary.startswith("Call local.pay")


@pytest.mark.parametrize("is_the_runs_agent", [True, False])
def test_an_agents_object_describes_only_the_calls_of_that_agent(open_runtime, is_the_runs_agent):
    def clerk(runtime):
        bank = Bank(severity="destructive", describe_action=lambda cents: f"Pay {cents}")
        return scripted(runtime, [bank.pay], call("pay", cents=1))

    agent = clerk(runtime := open_runtime())
    (waiting,) = agent.run("Pay").pending
    _latest = agent if is_the_runs_agent else clerk(runtime)
    assert (runtime.approve(waiting.id, by="dana", arguments={"cents": 7}).summary == "Pay 7") is is_the_runs_agent


def test_an_edit_is_described_with_the_context_in_which_it_runs(open_runtime):
    bank = Bank(OSError(), idempotent=True, requires_approval=True, describe_action=ids)
    runtime = open_runtime(tools=[bank.pay])
    first = runtime.call("pay", {"cents": 1}, role="operator")
    runtime.approve(first.id, by="dana")
    runtime.resume(first.run_id)
    retry = runtime.call("pay", {"cents": 1}, role="operator")
    assert retry.summary == f"{retry.id} {first.id}"
    assert runtime.approve(retry.id, by="dana", arguments={"cents": 2}).summary == retry.summary


def ids(ctx: Context):
    return f"{ctx.call_id} {ctx.idempotency_key}"


@pytest.mark.parametrize("scope", [{"owner": "acme"}, {"owner": "acme", "agent": "clerk"}])
def test_an_edit_is_described_with_the_settings_of_its_owner_and_agent(runtime, scope):
    agent = Agent(name="clerk", owner="acme", role="operator", tools=[pay], runtime=runtime)
    runtime.set_setting("pay", "currency", "USD", **scope)
    waiting = runtime.call("pay", {"cents": 5}, agent=agent, user="mei")
    assert runtime.approve(waiting.id, by="dana", arguments={"cents": 7}).summary == "Pay 100 USD to mei"


def test_a_catalog_that_fails_does_not_stop_the_edit_and_is_not_awaited_for_long():
    waits = []

    async def toolbox(profile):
        waits.append(listing_wait._timeout.get())
        raise OSError

    state = after(WRITE)
    describing = summaries.describe_edit(SimpleNamespace(toolbox=toolbox), None, "pay", state, state.calls[CALL], None)
    assert (asyncio.run(describing), waits) == ("", [summaries.LISTING_WAIT])
