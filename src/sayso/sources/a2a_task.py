"""Following an A2A task's events until the task has a result or asks a question."""

import asyncio
import itertools
from collections.abc import Iterator, Sequence

from a2a import types
from a2a.helpers import new_data_part
from a2a.types import TaskState
from google.protobuf.json_format import MessageToDict

from sayso.core.errors import Question, RemoteError
from sayso.core.json import Json, JsonObject, as_text
from sayso.core.operation import Invocation
from sayso.core.values import Answer, Result, new_id
from sayso.sources.blocks import result_of

ASKING = {
    TaskState.TASK_STATE_INPUT_REQUIRED: "The agent needs more input.",
    TaskState.TASK_STATE_AUTH_REQUIRED: "The agent needs authorization.",
}
FAILED = {
    TaskState.TASK_STATE_FAILED: "The agent's task failed.",
    TaskState.TASK_STATE_REJECTED: "The agent rejected the task.",
}
ENDED = {TaskState.TASK_STATE_COMPLETED, TaskState.TASK_STATE_CANCELED, *FAILED}


def message_for(invocation: Invocation) -> types.Message:
    """Returns the message to send: the call's request, or the answer to the task's question."""
    answer, user = invocation.ctx.answer, types.Role.ROLE_USER
    if answer is None:
        part = types.Part(text=invocation.arguments["message"])
        return types.Message(message_id=invocation.ctx.idempotency_key or new_id("message"), role=user, parts=[part])
    part = new_data_part(answer.value) if isinstance(answer.value, dict) else types.Part(text=as_text(answer.value))
    task, context = answer.state["task"], answer.state["context"]
    return types.Message(message_id=new_id("message"), role=user, parts=[part], task_id=task, context_id=context)


class TaskTracker:
    """The latest known state of one task. With `answer`, it tracks the task that asked the question."""

    def __init__(self, answer: Answer | None) -> None:
        self.task = types.Task(id=answer.state["task"] if answer else "")
        self.responded = asyncio.Event()
        """Set once the agent has responded to the message."""
        self._answered = answer.state["asked"] if answer else None

    @property
    def settled(self) -> bool:
        """True if the task has ended or asks a new question. Just after an answer, it still shows the old question."""
        state = self.task.status.state
        return state in ENDED or (state in ASKING and self._status_id() != self._answered)

    def apply(self, event: types.StreamResponse) -> None:
        """Updates the task from one of the agent's events."""
        self.responded.set()
        task = self.task
        match event.WhichOneof("payload"):
            case "task":
                task.CopyFrom(event.task)
            case "message":  # a direct reply, in place of a task
                task.status.CopyFrom(types.TaskStatus(state=TaskState.TASK_STATE_COMPLETED, message=event.message))
            case "status_update":
                task.id, task.context_id = event.status_update.task_id, event.status_update.context_id
                task.status.CopyFrom(event.status_update.status)
                task.metadata.MergeFrom(event.status_update.metadata)
                self._answered = None
            case "artifact_update":
                task.id, new = event.artifact_update.task_id, event.artifact_update.artifact
                old = next((one for one in task.artifacts if one.artifact_id == new.artifact_id), None)
                old = task.artifacts.add() if old is None else old
                (old.MergeFrom if event.artifact_update.append else old.CopyFrom)(new)

    def outcome(self) -> Result:
        """Returns the settled task's result. Raises Question if the task asks one."""
        task, state = self.task, self.task.status.state
        said = [MessageToDict(part) for part in task.status.message.parts]
        if state in ASKING:
            text = as_text(_result([said], failed=False, audit={}).content) or ASKING[state]
            raise Question(text, state={"task": task.id, "context": task.context_id, "asked": self._status_id()})
        if state == TaskState.TASK_STATE_CANCELED:
            raise RemoteError(f"its task {task.id} was cancelled part of the way")
        artifacts = [MessageToDict(artifact) for artifact in task.artifacts]
        groups = [artifact.pop("parts", []) for artifact in artifacts]
        if state in FAILED:
            groups.insert(0, said or [{"text": FAILED[state]}])
        elif said not in groups:
            groups.append(said)
        metadata = MessageToDict(task.metadata) | MessageToDict(task.status.message.metadata)
        audit = {"task": task.id, "context": task.context_id, "artifacts": artifacts, "metadata": metadata}
        return _result(groups, failed=state in FAILED, audit=audit)

    def _status_id(self) -> str:
        status = self.task.status
        return status.timestamp.ToJsonString() if status.HasField("timestamp") else str(status.message.message_id)


def _result(groups: Sequence[Sequence[JsonObject]], *, failed: bool, audit: JsonObject) -> Result:
    values = [whole_numbers(part["data"]) for parts in groups for part in parts if "data" in part]
    notes = [part["metadata"] for parts in groups for part in parts if "metadata" in part]
    blocks = [block for parts in groups for block in _blocks(parts)]
    structured = values[0] if len(values) == 1 else values or None
    return result_of(blocks, structured, failed=failed, audit={**audit, "parts": notes})


def _blocks(parts: Sequence[JsonObject]) -> Iterator[JsonObject]:
    for is_text, neighbours in itertools.groupby(parts, lambda part: "text" in part):
        if is_text:  # a streamed text arrives as many parts
            yield {"type": "text", "text": "".join(part["text"] for part in neighbours)}
            continue
        for part in neighbours:
            about = {ours: part[key] for key, ours in (("mediaType", "mimeType"), ("filename", "name")) if key in part}
            if "raw" in part:
                yield {"type": "blob", "blob": part["raw"], **about}
            elif "url" in part:
                yield {"type": "resource_link", "uri": part["url"], **about}


def whole_numbers(value: Json) -> Json:
    """Turns whole floats into integers. Protobuf has only floats, and order 17 should not become order 17.0."""
    if isinstance(value, dict):
        return {key: whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value
