"""The middle of the pipeline: reserve limits and record `started`, in one transaction, and then run the tool."""

import asyncio
from dataclasses import dataclass

from sayso.core.errors import ConfigError
from sayso.core.events import Ended, Started
from sayso.core.status import CallStatus, Wait
from sayso.core.values import Severity
from sayso.runtime import deduplication, settings
from sayso.runtime.config import Config
from sayso.runtime.gates import Cleared, summarize
from sayso.runtime.precheck import over_limit
from sayso.runtime.running import run_and_record, waiting
from sayso.runtime.scope import Scope
from sayso.store import writes
from sayso.store.driver import Sql
from sayso.store.holders import this_process
from sayso.store.journal import Proposal


async def execute(scope: Scope, cleared: Cleared) -> bool:
    """Runs a cleared call, once its start is on disk, and adds what came of it.

    False, with nothing done, if the call must be judged again because something that it was judged on has changed.
    """
    call = cleared.call
    scope.stop_if_draining()
    handover = cleared.tool.operation.external and await summarize(scope, cleared)
    try:
        proposal = await _start(scope, cleared)
    except asyncio.CancelledError:
        if call.status is CallStatus.RUNNING and not call.was_lost:  # its start was committed meanwhile
            text = "The run was cancelled just before this call, which was not carried out."
            scope.journal.add(
                Ended(call=call.id, tool=call.tool, status=CallStatus.FAILED, content=text, unchanged=True)
            )
        raise
    if proposal.exceeded:
        scope.stop(call, over_limit(proposal.exceeded), cleared.toolbox.config.policy.version)
    elif not proposal.taken:
        if scope.state.cancelling:
            await asyncio.Future()  # the run's cancellation ends this wait
        return False
    elif handover:
        scope.journal.add(waiting(cleared, Wait.EXTERNAL, handover))
    else:
        await run_and_record(scope, cleared)
    return True


async def _start(scope: Scope, cleared: Cleared) -> Proposal:
    """Proposes the call's start. While an equal write is running, it waits for that one's outcome."""
    premises, write = _Premises(scope, cleared), cleared.write
    proposal = await scope.journal.propose(_started(cleared), cleared.shares, premises.hold, write)
    if write and premises.running:
        async with deduplication.queue_of(write):
            while running := premises.running:
                await deduplication.wait_for_outcome(scope.journal.store, write, running)
                premises.running = None
                proposal = await scope.journal.propose(_started(cleared), cleared.shares, premises.hold, write)
    return proposal


def _started(cleared: Cleared) -> Started:
    call, ruling, key = cleared.call, cleared.tool.ruling, cleared.invocation.ctx.idempotency_key
    return Started(
        call=call.id,
        tool=call.tool,
        arguments=cleared.arguments.json,
        given=cleared.given,
        repaired=cleared.arguments.repaired,
        severity=ruling.severity or Severity.DESTRUCTIVE,
        idempotent=ruling.idempotent,
        idempotency_key=None if key == call.id else key,
        definition=cleared.tool.operation.version,
        rule=cleared.verdict.rule,
        policy=cleared.toolbox.config.policy.version,
        process=this_process(),
    )


@dataclass(slots=True)
class _Premises:
    """What a call was judged on. The transaction that starts the call checks that all of it is still true."""

    scope: Scope
    cleared: Cleared
    running: str | None = None
    """An equal write that was still running."""

    def hold(self, sql: Sql, revision: str) -> bool:
        config = self.cleared.toolbox.config
        if revision != config.revision and self._governing(config) != self._governing(self._present(sql)):
            return False
        if self.cleared.write is None:
            return True
        earlier, self.running = writes.look_back(sql, self.cleared.write)
        return self.running is None and earlier == self.cleared.earlier

    def _present(self, sql: Sql) -> Config:
        return self.scope.catalog.read_config(sql)

    def _governing(self, config: Config) -> tuple[object, ...]:
        """The part of a configuration that bears on the call. Changes to any other part must not hold the call up."""
        operation, caller = self.cleared.tool.operation, self.scope.caller
        try:
            values: object = settings.resolve(config, operation, caller.owner, caller.agent)
        except ConfigError:
            values = None
        return (
            config.policy.ruling(operation),
            config.pins.get(operation.source, {}).get(operation.name),
            [config.switches.get(agent or "", {}).get(operation.full_name) for agent in (*caller.via, caller.agent)],
            config.agents.get(caller.agent or ""),
            values,
        )
