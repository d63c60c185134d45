"""Starting, reading, following and cancelling runs."""

import asyncio
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Annotated

from fastapi import Depends, Header, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from sayso.core.json import Json, JsonObject
from sayso.core.results import Call
from sayso.core.status import RunStatus
from sayso.core.values import Usage
from sayso.server import streams
from sayso.server.api.basics import (
    Body,
    Client,
    CurrentAppState,
    CurrentProject,
    IdempotencyKey,
    Name,
    Wanted,
    api_router,
)
from sayso.server.credentials import credentials_of
from sayso.services import idempotency, runs
from sayso.services.paging import Page
from sayso.services.runs import RunDetails

router = api_router("runs")


class RunRequest(Body):
    prompt: str
    conversation: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """Runs with the same key, agent and user share their history."""
    user: str | None = None
    """Whom the run is for. Only a token that was made with `any_user` may choose."""
    subject: Json = None
    state: JsonObject | None = None
    tool_choice: str | dict[str, str] | None = None


@dataclass(frozen=True, kw_only=True)
class RunView:
    """A run."""

    id: str
    status: RunStatus
    output: Json
    error: str | None
    calls: list[Call]
    pending: list[Call]
    unknown: list[Call]
    usage: Usage
    agent: str | None
    user: str | None
    conversation: str | None
    prompt: str | None
    started_at: datetime
    untrusted: str | None
    erased: bool
    damaged: bool
    assessment: JsonObject | None
    stalled: str | None
    """Why no worker can advance it just now."""


def _view(details: RunDetails) -> RunView:
    values = vars(details.run) | vars(details) | {"output": details.run.answer}
    return RunView(**{each.name: values[each.name] for each in fields(RunView)})


async def _refuse_early(principal: Client, agent: str) -> None:
    """Refuses an agent that is not open to the caller before the body is looked at."""
    principal.require_agent(agent)


@router.post("/agents/{agent}/runs", status_code=202, dependencies=[Depends(_refuse_early)])
async def start_run(
    project: CurrentProject,
    principal: Client,
    agent: str,
    body: RunRequest,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> RunView:
    """Queues a run. It advances in the background, also after a decision or a restart."""
    if idempotency_key:
        await idempotency.require_same_as_before_upgrade(project.runtime, principal, idempotency_key, agent, dict(body))
    started = await runs.start(project, principal, agent, key=idempotency_key, **dict(body))
    response.headers["Location"] = f"/api/v1/runs/{started.run.id}"
    return _view(started)


@router.get("/runs")
def list_runs(project: CurrentProject, principal: Client, wanted: Wanted, conversation: Name = None) -> Page[RunView]:
    """Lists the runs that the caller may read. With an `agent`, `conversation` picks one of the caller's own."""
    if conversation:
        page = runs.in_conversation(project, principal, conversation, wanted)
    else:
        page = runs.listing(project.runtime, principal, wanted)
    return Page([_view(each) for each in page.items], page.next)


@router.get("/runs/{run_id}")
def get_run(project: CurrentProject, principal: Client, run_id: str) -> RunView:
    """Returns a run as it stands."""
    return _view(runs.get(project.runtime, principal, run_id))


@router.post("/runs/{run_id}/cancel")
async def cancel_run(project: CurrentProject, principal: Client, run_id: str) -> RunView:
    """Stops a run, in whichever process it is running."""
    return _view(await runs.cancel(project, principal, run_id))


@router.get("/runs/{run_id}/log")
def run_log(project: CurrentProject, principal: Client, run_id: str) -> list[JsonObject]:
    """Returns a run's events so far."""
    return runs.events(project.runtime, principal, run_id)


@router.get(
    "/runs/{run_id}/events",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}, 204: {"description": "Nothing more will come"}},
)
async def follow_run(
    app_state: CurrentAppState,
    principal: Client,
    request: Request,
    run_id: str,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0,
) -> Response:
    """Streams a run's events until the run ends. Each has its number as `id`, except for live `text`."""
    feed = await asyncio.to_thread(runs.follow, app_state.runtime, principal, run_id)
    if await feed.read(last_event_id) == (True, []):
        return Response(status_code=204)
    events = streams.frames_of(app_state, credentials_of(request), principal, feed, last_event_id)
    return StreamingResponse(events, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
