"""The middle of the pipeline: reserve limits and record `started`, in one transaction, and then run the tool."""

import asyncio
from dataclasses import dataclass

from sayso.core.commands import AbortStart, BeginWait, Start
from sayso.core.errors import ConfigError
from sayso.core.status import CallStatus
from sayso.core.values import Severity
from sayso.core.waits import ExternalWait
from sayso.runtime import settings
from sayso.runtime.config import Config
from sayso.runtime.pipeline import deduplication
from sayso.runtime.pipeline.gates import AuthorizedCall, summarize
from sayso.runtime.pipeline.precheck import over_limit
from sayso.runtime.pipeline.recording import event_for, record
from sayso.runtime.pipeline.run_context import RunContext
from sayso.runtime.pipeline.running import run_and_record
from sayso.store import Transaction
from sayso.store.journal import Proposal
from sayso.store.leases import this_process
from sayso.store.repositories import writes


async def execute(context: RunContext, authorized: AuthorizedCall) -> bool:
    """Run an authorized call once its start is on disk, and record its outcome.

    Returns False, with nothing done, if something that the call was judged on has changed, so it must be judged again.
    """
    call = authorized.call
    context.stop_if_draining()
    handover = authorized.tool.operation.external and await summarize(context, authorized)
    try:
        proposal = await _start(context, authorized)
    except asyncio.CancelledError:
        if call.status is CallStatus.RUNNING and not call.was_lost:  # its start was committed meanwhile
            record(context.journal, call, AbortStart())
        raise
    if proposal.exceeded:
        context.refuse(call, over_limit(proposal.exceeded), authorized.toolbox.config.policy.version)
    elif not proposal.taken:
        if context.state.cancelling:
            await asyncio.Future()  # the run's cancellation ends this wait
        return False
    elif handover:
        record(context.journal, call, BeginWait(ExternalWait(summary=handover, grants=authorized.grants)))
    else:
        await run_and_record(context, authorized)
    return True


async def _start(context: RunContext, authorized: AuthorizedCall) -> Proposal:
    """Propose the call's start. While an equal write is running, first wait for that write's outcome."""
    journal, preconditions, write = context.journal, _Preconditions(context, authorized), authorized.write

    async def propose_start() -> Proposal:
        started = event_for(journal, authorized.call.id, _start_command(authorized))
        return await journal.propose(started, authorized.reservations, preconditions.hold, write)

    proposal = await propose_start()
    if write and preconditions.running:
        async with deduplication.queue_of(write):
            while running := preconditions.running:
                await deduplication.wait_for_outcome(journal.store, write, running)
                preconditions.running = None
                proposal = await propose_start()
    return proposal


def _start_command(authorized: AuthorizedCall) -> Start:
    call, ruling, key = authorized.call, authorized.tool.ruling, authorized.invocation.ctx.idempotency_key
    return Start(
        arguments=authorized.arguments.json,
        given=authorized.given,
        repaired=authorized.arguments.repaired,
        severity=ruling.severity or Severity.DESTRUCTIVE,
        idempotent=ruling.idempotent,
        idempotency_key=None if key == call.id else key,
        definition=authorized.tool.operation.version,
        rule=authorized.verdict.rule,
        policy=authorized.toolbox.config.policy.version,
        process=this_process(),
    )


@dataclass(slots=True)
class _Preconditions:
    """What a call was judged on. The transaction that starts the call checks that all of it is still true."""

    context: RunContext
    authorized: AuthorizedCall
    running: str | None = None
    """An equal write that was still running."""

    def hold(self, tx: Transaction, revision: str) -> bool:
        if revision != self.authorized.toolbox.config.revision and not self._is_configured_alike(tx):
            return False
        if self.authorized.write is None:
            return True
        earlier, self.running = writes.find_earlier(tx, self.authorized.write)
        return self.running is None and earlier == self.authorized.earlier

    def _is_configured_alike(self, tx: Transaction) -> bool:
        """True if no change of the configuration bears on the call. Other changes must not hold the call up."""
        operation, caller = self.authorized.tool.operation, self.context.caller
        present = self.context.catalog.read_config(tx)
        try:
            present_settings = settings.resolve(present, operation, caller.owner, caller.agent, tx)
        except ConfigError:
            return False
        has_same_policy = self._policy_in(present) == self._policy_in(self.authorized.toolbox.config)
        return has_same_policy and present_settings == self.authorized.invocation.settings

    def _policy_in(self, config: Config) -> tuple[object, ...]:
        operation, caller = self.authorized.tool.operation, self.context.caller
        return (
            config.policy.ruling(operation),
            config.pins.get(operation.source, {}).get(operation.name),
            [config.switches.get(agent or "", {}).get(operation.full_name) for agent in (*caller.via, caller.agent)],
            config.agents.get(caller.agent or ""),
        )
