"""A run as an A2A task, and a message as a prompt or an answer."""

from contextlib import suppress

from a2a import types
from a2a.types import Role, TaskState
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from google.protobuf.json_format import MessageToDict

from sayso.core.json import Json, JsonObject, as_text, loads
from sayso.core.results import Call, Run
from sayso.core.status import RunStatus, Wait
from sayso.services.tasks import TaskRun
from sayso.sources.a2a_task import whole_numbers

ANSWER = "answer"
"""The id of a task's one artifact."""
BUSY = (TaskState.TASK_STATE_WORKING,)
OPEN = (*BUSY, TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED)


def question_of(run: Run) -> Call | None:
    """Return the question that a message to the task would answer, if there is one."""
    asking = (call for call in run.pending if call.waits_for is Wait.QUESTION)
    return next(asking, None) if run.status is RunStatus.PAUSED else None


def task_of(found: TaskRun) -> types.Task:
    """Return the run as a task. Its calls are not shown: they are for those who may read the worklog."""
    run = found.run
    task = types.Task(id=run.id, context_id=run.conversation or run.id)
    ids: JsonObject = {"task_id": task.id, "context_id": task.context_id}
    task.status.state, text = _state_and_text(run)
    task.status.timestamp.FromMilliseconds(found.updated_at)
    if text:
        parts = [types.Part(text=text)]
        if (question := question_of(run)) and question.schema:
            parts[0].metadata.update({"schema": question.schema})
        message = types.Message(message_id=f"{run.id}-{found.updated_at}", role=Role.ROLE_AGENT, parts=parts, **ids)
        task.status.message.CopyFrom(message)
    if run.prompt:
        task.history.add(message_id=f"{run.id}-prompt", role=Role.ROLE_USER, parts=[types.Part(text=run.prompt)], **ids)
    if run.answer is not None:
        task.artifacts.append(artifact(as_text(run.answer)))
    return task


def artifact(text: str) -> types.Artifact:
    """Return the task's answer, or a piece of it, as an artifact."""
    return types.Artifact(artifact_id=ANSWER, name=ANSWER, parts=[types.Part(text=text)])


def _state_and_text(run: Run) -> tuple[TaskState, str | None]:
    match run.status:
        case RunStatus.COMPLETED:
            return TaskState.TASK_STATE_COMPLETED, None
        case RunStatus.CANCELLED:
            warning = "A call was under way, and may have taken effect." if run.unknown else None
            return TaskState.TASK_STATE_CANCELED, warning
        case RunStatus.FAILED:
            refused = run.prompt is None  # for example by a shield
            return TaskState.TASK_STATE_REJECTED if refused else TaskState.TASK_STATE_FAILED, run.public_error
        case RunStatus.PAUSED:
            return _paused_state_and_text(run)
    return TaskState.TASK_STATE_WORKING, None


def _paused_state_and_text(run: Run) -> tuple[TaskState, str | None]:
    """Return INPUT_REQUIRED for what the client can supply, and AUTH_REQUIRED for what only a person here can."""
    if question := question_of(run):
        return TaskState.TASK_STATE_INPUT_REQUIRED, question.summary
    needs = [f"approve {call.id}: {call.summary}" for call in run.pending if call.waits_for is Wait.APPROVAL]
    needs += [f"find out whether {call.id} took effect" for call in run.unknown]
    if needs:
        text = f"A person has to {'; and '.join(needs)}\nNo message can do that. The task goes on once they have."
        return TaskState.TASK_STATE_AUTH_REQUIRED, text
    return TaskState.TASK_STATE_WORKING, "It waits for another system's result." if run.pending else None


def prompt_in(message: types.Message) -> str:
    """Return the message's text, with its data as JSON."""
    prompt = "\n".join(map(as_text, _values(message)))
    if not prompt.strip():
        raise InvalidParamsError("The message is empty. Send text, or data.")
    return prompt


def answer_in(message: types.Message, question: Call) -> Json:
    """Return the message as an answer: its one part of data, or else its text, as JSON if the question wants that."""
    if len(values := _values(message)) == 1 and message.parts[0].HasField("data"):
        return values[0]
    text = prompt_in(message)
    if "string" not in (question.schema or {}).get("type", "string"):
        with suppress(ValueError):
            return loads(text)
    return text


def _values(message: types.Message) -> list[Json]:
    if any(part.WhichOneof("content") not in ("text", "data") for part in message.parts):
        raise ContentTypeNotSupportedError("This agent takes text and data, not files.")
    return [part.text if part.HasField("text") else whole_numbers(MessageToDict(part.data)) for part in message.parts]
