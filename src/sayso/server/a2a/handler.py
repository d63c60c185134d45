"""A2A's methods, as the SDK's dispatcher calls them."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.utils import errors
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size
from starlette.requests import Request

from sayso.core.errors import InvalidArguments, SaysoError
from sayso.server.a2a import wire
from sayso.server.a2a.agent_tasks import AgentTasks, TaskUpdate

PAGE_SIZE = 50

_log = logging.getLogger("sayso")


class A2AHandler(RequestHandler):
    """Answers one HTTP request."""

    def __init__(self, tasks: AgentTasks, request: Request) -> None:
        self._tasks, self._request = tasks, request

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Turn exceptions into A2A's errors. The SDK would send their text, which is for this server's operator."""
        try:
            yield
        except InvalidArguments as error:
            raise errors.InvalidParamsError(str(error)) from None
        except errors.A2AError:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, SaysoError) else repr(error)
            _log.error("An A2A request failed: %s", self._tasks.project.runtime.store.secrets.scrub(cause))
            raise errors.InternalError("The agent cannot take this request now. The server's log says why.") from None

    async def _send(self, params: types.SendMessageRequest) -> str:
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        return await self._tasks.send(params.message)

    @validate_request_params
    async def on_message_send(self, params: types.SendMessageRequest, context: ServerCallContext) -> types.Task:
        with self._errors():
            task_id = await self._send(params)
            with self._tasks.project.runtime.store.notifier.watch(task_id) as watch:
                seen, task = await self._tasks.last_seq(task_id), await self._tasks.get(task_id)
                while task.status.state in wire.BUSY:
                    if params.configuration.return_immediately or await self._request.is_disconnected():
                        break
                    await watch.wait()
                    if (seq := await self._tasks.last_seq(task_id)) != seen:
                        seen, task = seq, await self._tasks.get(task_id)
            return apply_history_length(task, params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[TaskUpdate, None]:
        with self._errors():
            async with aclosing(self._tasks.updates(await self._send(params))) as updates:
                async for update in updates:
                    yield (
                        apply_history_length(update, params.configuration) if isinstance(update, types.Task) else update
                    )

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[TaskUpdate, None]:
        with self._errors():
            if (await self._tasks.get(params.id)).status.state not in wire.OPEN:
                raise errors.UnsupportedOperationError(f"The task {params.id} has ended. Get it instead.")
            async with aclosing(self._tasks.updates(params.id, through_pauses=True)) as updates:
                async for update in updates:
                    yield update

    @validate_request_params
    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        with self._errors():
            validate_history_length(params)
            return apply_history_length(await self._tasks.get(params.id), params)

    @validate_request_params
    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        with self._errors():
            return await self._tasks.cancel(params.id)

    @validate_request_params
    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        validate_history_length(params)
        validate_page_size(size := params.page_size if params.HasField("page_size") else PAGE_SIZE)
        since, cursor = params.status_timestamp_after.ToMilliseconds(), _cursor_in(params.page_token)
        with self._errors():
            listed = [each for each in await self._tasks.listing(params.context_id) if each[0] >= since]
            if params.status:
                wanted = {task.id for task in await self._read_all(listed) if task.status.state == params.status}
                listed = [each for each in listed if each[1] in wanted]
            rest = [each for each in listed if cursor is None or each < cursor]
            return types.ListTasksResponse(
                tasks=[apply_history_length(task, params) for task in await self._read_all(rest[:size])],
                next_page_token="{}.{}".format(*rest[size - 1]) if len(rest) > size else "",
                page_size=size,
                total_size=len(listed),
            )

    async def _read_all(self, listed: list[tuple[int, str]]) -> list[types.Task]:
        found = []
        for _, task_id in listed:
            await asyncio.sleep(0)  # a long list must not hold up other requests
            with suppress(errors.TaskNotFoundError):  # it was erased
                found.append(await self._tasks.get(task_id))
        return found

    async def on_get_extended_agent_card(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has no extended card.")

    async def _no_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push


def _cursor_in(page_token: str) -> tuple[int, str] | None:
    """Return the time and id of the previous page's last task."""
    if found := re.fullmatch(r"(\d{1,18})\.(\w+)", page_token):
        return int(found[1]), found[2]
    if page_token:
        raise errors.InvalidParamsError("This pageToken is not one that the server gave out.")
    return None
