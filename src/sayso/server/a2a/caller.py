"""One token's dealings with one agent: starting, reading, answering and following its own tasks."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from a2a import types
from a2a.utils.errors import InvalidParamsError, TaskNotCancelableError, TaskNotFoundError, UnsupportedOperationError

from sayso.agent import Agent
from sayso.core.errors import Conflict, NotFound
from sayso.core.json import fingerprint
from sayso.core.results import Run
from sayso.core.state import RunState
from sayso.core.values import seconds
from sayso.server.a2a import tasks
from sayso.services.accounts import Accounts
from sayso.store import Store, Transaction
from sayso.store.repositories import a2a_tasks, worklog
from sayso.store.repositories.cache import Namespace
from sayso.store.repositories.tokens import Token
from sayso.workers import Background

Update = types.Task | types.TaskStatusUpdateEvent | types.TaskArtifactUpdateEvent
ANSWERED = Namespace("a2a-answer", bool)
"""The messages that have been taken as answers."""


@dataclass(frozen=True)
class Caller:
    """An agent as one token has it."""

    agent: Agent
    token: Token
    background: Background

    @property
    def _store(self) -> Store:
        return self.agent.runtime.store

    @property
    def _by(self) -> str:
        return f"token {self.token.name}"

    async def _run(self, task_id: str) -> tuple[RunState, Run]:
        """Another's task is as unknown as one that never was."""
        with suppress(NotFound):
            state = (await self._store.open(task_id if task_id.isidentifier() else "")).state
            start = state.start
            own = (start.caller.token, start.caller.agent) == (self.token.id, self.agent.name)
            if own and start.model and start.root is None:
                return state, await self.agent.runtime.aview(state)
        raise TaskNotFoundError

    async def task(self, task_id: str) -> types.Task:
        """One of its tasks, as it is now."""
        return tasks.task_of(*await self._run(task_id))

    async def listing(self, context_id: str) -> list[tuple[int, str]]:
        """Its tasks, or those in a context, each as the time of its status and its id. The last updated is first."""
        read = partial(a2a_tasks.last_updates, token_id=self.token.id, agent=self.agent.name, context_id=context_id)
        return sorted(await self._store.aread(read), reverse=True)

    async def send(self, message: types.Message) -> str:
        """Starts a task or answers its question, and returns its id. A message that is sent again counts once."""
        if message.task_id:
            await self._go_on(message)
            return message.task_id
        prompt = tasks.prompt_in(message)
        key = fingerprint("a2a", message.message_id, message.context_id, prompt)
        context = message.context_id or fingerprint(self.token.id, key)
        run = await self.agent.astart(
            prompt, key=key, user=self.token.user, conversation=context, token=self.token.id, by=self._by
        )
        await self._store.awrite(
            lambda tx: a2a_tasks.add(tx, self.token.id, self.agent.name, context, run.id), locks=[]
        )
        return run.id

    async def _go_on(self, message: types.Message) -> None:
        state, run = await self._run(message.task_id)
        if message.context_id not in ("", run.conversation or run.id):
            raise InvalidParamsError(f"The task {run.id} is in another context.")
        name, runtime = fingerprint(run.id, message.message_id), self.agent.runtime
        if await self._store.aread(partial(ANSWERED.get, name=name)):
            return
        if run.status.ended:
            raise UnsupportedOperationError(f"The task {run.id} has ended. Send a new message in its context.")
        if question := tasks.question_of(run):
            with suppress(Conflict):  # someone else has just answered, and the task goes on
                await runtime.asubmit(question.id, tasks.answer_in(message, question), by=self._by)
            await self._store.awrite(
                lambda tx: ANSWERED.put(tx, name, True, seconds(runtime.limits.approval_wait)), locks=[]
            )
        elif not run.unknown and not any(call.asked or call.decided for call in state.calls.values()):
            raise UnsupportedOperationError(f"The task {run.id} is at work, and has asked nothing. Wait for its end.")
        # Clients send a message to take up a task after authorization. It decides nothing, and the model never sees it.

    async def cancel(self, task_id: str) -> types.Task:
        """Stops one of its tasks."""
        await self._run(task_id)
        await self.agent.runtime.acancel(task_id, by=self._by)
        if (task := await self.task(task_id)).status.state != types.TaskState.TASK_STATE_CANCELED:
            raise TaskNotCancelableError(f"The task {task_id} has already ended.")
        return task

    async def updates(self, task_id: str, *, through_pauses: bool = False) -> AsyncGenerator[Update, None]:
        """The task, then its model's text and its changes, until it ends or, by default, waits for a person."""
        chunks: list[str] = []
        streamed, seen = "", 0
        with self._store.notifier.watch(task_id) as watch:

            def hear(chunk: str) -> None:
                chunks.append(chunk)
                watch.wake()

            with self.background.on_text(task_id, hear):
                yield (task := await self.task(task_id))
                while task.status.state in (tasks.OPEN if through_pauses else tasks.BUSY):
                    await watch.wait()
                    before, head = task.status, await self.head(task_id)
                    if head != seen:  # a chunk of text is no reason to read the whole run again
                        seen, task = head, await self.task(task_id)
                    text, chunks[:] = "".join(chunks), []
                    if text:
                        yield _piece(task, text, append=bool(streamed))
                        streamed += text
                    for update in _changes(task, before, streamed):
                        yield update

    async def head(self, task_id: str) -> int:
        """How many events the run has. A request can wait for days, so it must not outlast its token."""
        return await self._store.aread(partial(self._head, task_id))

    def _head(self, task_id: str, tx: Transaction) -> int:
        if not Accounts(self._store).is_live(tx, self.token):
            raise TaskNotFoundError("The token has been revoked, or has expired.")
        return worklog.head_of(tx, task_id).seq


def _changes(task: types.Task, before: types.TaskStatus, streamed: str) -> Iterator[Update]:
    for answer in (artifact.parts[0].text for artifact in task.artifacts):
        # The stored answer is the truth: the stream may have missed text, or held earlier turns'.
        whole = bool(streamed) and answer.startswith(streamed)
        yield _piece(task, answer[len(streamed) :] if whole else answer, append=whole, last=True)
    if (task.status.state, task.status.message.parts) != (before.state, before.message.parts):
        yield types.TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=task.status)


def _piece(task: types.Task, text: str, *, append: bool, last: bool = False) -> types.TaskArtifactUpdateEvent:
    return types.TaskArtifactUpdateEvent(
        task_id=task.id, context_id=task.context_id, artifact=tasks.artifact(text), append=append, last_chunk=last
    )
