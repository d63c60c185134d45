"""One token's tasks with one agent, in A2A's types: starting, reading, answering, cancelling and following them."""

from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass

from a2a import types
from a2a.utils.errors import InvalidParamsError, TaskNotCancelableError, TaskNotFoundError, UnsupportedOperationError

from sayso.core.errors import Forbidden, NotFound
from sayso.project import Project
from sayso.server.a2a import wire
from sayso.services import runs, tasks
from sayso.services.principal import Principal
from sayso.services.tasks import TaskRun
from sayso.workers import Background

TaskUpdate = types.Task | types.TaskStatusUpdateEvent | types.TaskArtifactUpdateEvent


@dataclass(frozen=True)
class AgentTasks:
    """The tasks of the principal, which is an agent's token."""

    project: Project
    principal: Principal
    background: Background

    async def _read(self, task_id: str) -> TaskRun:
        try:
            return await tasks.get(self.project.runtime, self.principal, task_id)
        except NotFound:
            raise TaskNotFoundError from None

    async def get(self, task_id: str) -> types.Task:
        """Return a task as it is now."""
        return wire.task_of(await self._read(task_id))

    async def listing(self, context_id: str) -> list[tuple[int, str]]:
        """Return the time of the status and the id of each task, or of each in a context. The last updated is first."""
        return await tasks.listing(self.project.runtime, self.principal, context_id)

    async def send(self, message: types.Message) -> str:
        """Start a task or answer its question, and return the task's id. A message that is sent again counts once."""
        if message.task_id:
            await self._continue(message)
            return message.task_id
        prompt = wire.prompt_in(message)
        return await tasks.start(self.project, self.principal, prompt, message.message_id, message.context_id)

    async def _continue(self, message: types.Message) -> None:
        task = await self._read(message.task_id)
        run = task.run
        if message.context_id not in ("", run.conversation or run.id):
            raise InvalidParamsError(f"The task {run.id} is in another context.")
        if await tasks.was_answer(self.project.runtime, task, message.message_id):
            return
        if run.status.ended:
            raise UnsupportedOperationError(f"The task {run.id} has ended. Send a new message in its context.")
        if question := wire.question_of(run):
            answer = wire.answer_in(message, question)
            await tasks.answer(self.project, self.principal, task, message.message_id, question, answer)
        elif not (run.unknown or task.has_waited):
            raise UnsupportedOperationError(f"The task {run.id} is at work, and has asked nothing. Wait for its end.")
        # Clients send a message to take up a task after authorization. It decides nothing, and the model never sees it.

    async def cancel(self, task_id: str) -> types.Task:
        """Cancel a task, and return it."""
        await self._read(task_id)
        await runs.cancel(self.project, self.principal, task_id)
        if (task := await self.get(task_id)).status.state != types.TaskState.TASK_STATE_CANCELED:
            raise TaskNotCancelableError(f"The task {task_id} has already ended.")
        return task

    async def updates(self, task_id: str, *, through_pauses: bool = False) -> AsyncGenerator[TaskUpdate, None]:
        """Yield the task, then its model's text and its changes, until it ends or, by default, waits for a person."""
        chunks: list[str] = []
        streamed, seen = "", 0
        with self.project.runtime.store.notifier.watch(task_id) as watch:

            def on_text(chunk: str) -> None:
                chunks.append(chunk)
                watch.wake()

            with self.background.on_text(task_id, on_text):
                yield (task := await self.get(task_id))
                while task.status.state in (wire.OPEN if through_pauses else wire.BUSY):
                    await watch.wait()
                    before, seq = task.status, await self.last_seq(task_id)
                    if seq != seen:  # a chunk of text is no reason to read the whole run again
                        seen, task = seq, await self.get(task_id)
                    text, chunks[:] = "".join(chunks), []
                    if text:
                        yield _piece(task, text, append=bool(streamed))
                        streamed += text
                    for update in _changes(task, before, streamed):
                        yield update

    async def last_seq(self, task_id: str) -> int:
        """Return the number of the task's last event. Raises once the token is revoked or has expired."""
        try:
            return await tasks.last_seq(self.project.runtime, self.principal, task_id)
        except (Forbidden, NotFound) as error:
            raise TaskNotFoundError(str(error)) from None


def _changes(task: types.Task, before: types.TaskStatus, streamed: str) -> Iterator[TaskUpdate]:
    for answer in (artifact.parts[0].text for artifact in task.artifacts):
        # The stored answer counts: the stream may have missed text, or held that of earlier replies.
        continues = bool(streamed) and answer.startswith(streamed)
        yield _piece(task, answer[len(streamed) :] if continues else answer, append=continues, last=True)
    if (task.status.state, task.status.message.parts) != (before.state, before.message.parts):
        yield types.TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=task.status)


def _piece(task: types.Task, text: str, *, append: bool, last: bool = False) -> types.TaskArtifactUpdateEvent:
    return types.TaskArtifactUpdateEvent(
        task_id=task.id, context_id=task.context_id, artifact=wire.artifact(text), append=append, last_chunk=last
    )
