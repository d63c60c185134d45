"""Tasks: the runs that an agent's token starts through A2A. A token has only the tasks that it started itself.

Another's task is as absent as one that does not exist.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sayso.core.errors import Conflict, Forbidden, NotFound
from sayso.core.json import Json, fingerprint
from sayso.core.results import Call, Run
from sayso.core.state import RunState
from sayso.core.values import seconds
from sayso.project import Project
from sayso.runtime import Runtime
from sayso.services import approvals, runs
from sayso.services.principal import Principal
from sayso.store import Transaction
from sayso.store.repositories import a2a_tasks, run_rows, tokens, worklog
from sayso.store.repositories.cache import Namespace
from sayso.store.repositories.damage import salvage
from sayso.store.repositories.tokens import Token

_ANSWERS = Namespace("a2a-answer", bool)
"""The messages that have been taken as answers."""


@dataclass(frozen=True)
class TaskRun:
    """A task's run, as its token may see it."""

    run: Run
    updated_at: int
    has_waited: bool
    """Whether any of its calls has ever waited for someone."""


def _token_of(principal: Principal) -> tuple[Token, str]:
    """Return the principal's token, and the name of that token's agent."""
    if (token := principal.agent_token) is None or token.agent is None:
        raise Forbidden("Only an agent's token has tasks.")
    return token, token.agent


def _is_task_of(token: Token, state: RunState) -> bool:
    start = state.start
    return (start.caller.token, start.caller.agent) == (token.id, token.agent) and bool(start.model) and not start.root


def _not_found(task_id: str) -> NotFound:
    return NotFound(f"There is no task {task_id[:64]!r}, or it is not yours.")


async def start(project: Project, principal: Principal, prompt: str, message_id: str, context_id: str) -> str:
    """Start a task, and return its id. A message that is sent again starts nothing new."""
    token, agent = _token_of(principal)
    key = fingerprint("a2a", message_id, context_id, prompt)
    context_id = context_id or fingerprint(token.id, key)
    task_id = (await runs.start(project, principal, agent, prompt, key=key, conversation=context_id)).run.id
    await project.runtime.store.awrite(lambda tx: a2a_tasks.add(tx, token.id, agent, context_id, task_id), locks=[])
    return task_id


async def get(runtime: Runtime, principal: Principal, task_id: str) -> TaskRun:
    """Return one of the token's tasks as it is now."""
    token, _ = _token_of(principal)
    state = await runtime.store.load(task_id if task_id.isidentifier() else "")
    if not _is_task_of(token, state):
        raise _not_found(task_id)
    has_waited = any(call.wait or call.decided for call in state.calls.values())
    return TaskRun(principal.visible_run(await runtime.aview(state)), state.last_at, has_waited)


async def listing(runtime: Runtime, principal: Principal, context_id: str = "") -> list[tuple[int, str]]:
    """Return the time of the last update and the id of each of the token's tasks, or of those in a context.

    The last updated task is first.
    """
    token, agent = _token_of(principal)
    read = partial(a2a_tasks.last_updates, token_id=token.id, agent=agent, context_id=context_id)
    return sorted(await runtime.store.aread(read), reverse=True)


async def last_seq(runtime: Runtime, principal: Principal, task_id: str) -> int:
    """Return the number of the last event of one of the token's tasks.

    Raises Forbidden once the token is revoked or has expired, since a request can wait for days.
    """
    token, _ = _token_of(principal)

    def read(tx: Transaction) -> int:
        if not tokens.is_live(tx, token.id):
            raise Forbidden("The token has been revoked, or has expired.")
        first = run_rows.first_entry(tx, task_id)
        if first is None or not _is_task_of(token, salvage(task_id, [first])):
            raise _not_found(task_id)
        return worklog.head_of(tx, task_id).seq

    return await runtime.store.aread(read)


async def was_answer(runtime: Runtime, task: TaskRun, message_id: str) -> bool:
    """Return whether this message has been taken as an answer to one of the task's questions."""
    return bool(await runtime.store.aread(partial(_ANSWERS.get, name=fingerprint(task.run.id, message_id))))


async def answer(
    project: Project, principal: Principal, task: TaskRun, message_id: str, question: Call, value: Json
) -> None:
    """Answer a task's question, and remember the message, so that it cannot also answer the next question."""
    with suppress(Conflict):  # someone else has just answered, and the task continues
        await approvals.submit(project, principal, question.id, value, version=question.version)
    name, keep_for = fingerprint(task.run.id, message_id), seconds(project.runtime.limits.approval_wait)
    await project.runtime.store.awrite(lambda tx: _ANSWERS.put(tx, name, True, keep_for), locks=[])
