"""Starting, reading, following and cancelling runs."""

import asyncio
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Annotated

from fastapi import Depends, Header, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from sayso.agent.options import RunOptions
from sayso.core.conversation import Conversation
from sayso.core.errors import Forbidden, NotFound
from sayso.core.json import Json, JsonObject
from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.core.status import RunStatus
from sayso.core.values import Usage
from sayso.server import streams
from sayso.server.api.basics import Body, Client, CurrentAppState, IdempotencyKey, Name, Page, Wanted, api_router, paged
from sayso.server.app_state import AppState
from sayso.server.credentials import credentials_of
from sayso.services.accounts import label
from sayso.services.principal import Principal
from sayso.store.audit.entries import COLUMNS, Entry
from sayso.store.repositories import listings
from sayso.store.repositories.damage import salvage
from sayso.store.repositories.listings import Filter
from sayso.workers.advancing import STALLED

router = api_router("runs")


class NewRun(Body):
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


def view_of(app_state: AppState, principal: Principal, state: RunState) -> RunView:
    """The run as the visitor may see it. It reads the store for the runs that this one started."""
    run = app_state.store.view(state)
    values = {each.name: getattr(run, each.name, None) for each in fields(RunView) if each.name != "output"}
    values |= {name: [principal.call(call) for call in getattr(run, name)] for name in ("calls", "pending", "unknown")}
    values |= {"assessment": state.notes.get("assessment"), "stalled": None}
    if run.error and not principal.admin:
        values["error"] = run.public_error
        if isinstance(found := values["assessment"], dict) and "reasons" in found:  # a failed one quotes the error
            reasons = [why.replace(run.error, run.public_error or "") for why in found["reasons"]]
            values["assessment"] = found | {"reasons": reasons}
    if not run.status.ended and STALLED in state.notes and app_state.store.events(state.id)[-1].type == "noted":
        values["stalled"] = state.notes[STALLED] if principal.admin else "An admin can see why in the worklog."
    return RunView(output=run.answer, **values)  # type: ignore[arg-type]


def is_readable(app_state: AppState, principal: Principal, run_id: str) -> bool:
    """Its first event says whose a run is. One that has lost that event is for admins."""
    query = f"SELECT {COLUMNS} FROM events WHERE run = ? AND seq = 1"
    first = app_state.store.read(lambda tx: tx.execute(query, (run_id,)).fetchall())
    if first:
        return principal.may_read(salvage(run_id, [Entry._make(first[0])]))
    listed = "SELECT 1 FROM runs WHERE id = ?"
    return principal.admin and bool(app_state.store.read(lambda tx: tx.execute(listed, (run_id,)).fetchall()))


def require_readable(app_state: AppState, principal: Principal, run_id: str) -> None:
    """A run that is not the visitor's is as absent as one that does not exist."""
    if not is_readable(app_state, principal, run_id):
        raise NotFound(f"There is no run {run_id[:64]!r}, or it is not yours.")


def _user_of(principal: Principal, named: str | None) -> str | None:
    """Limits count by user, so a caller who could name any user at will would have none."""
    token = principal.agent_token
    if token and token.any_user:
        return None if named is None else label("A user's name", named)
    own = token.user if token else principal.name
    if named is not None and named != own:
        raise Forbidden("Only a token that was made with --any-user may say which user a run is for.")
    return own


def _options(principal: Principal, body: NewRun) -> RunOptions:
    token = principal.agent_token
    if not (token or principal.admin) and (body.subject, body.state, body.tool_choice) != (None, None, None):
        raise Forbidden("Tools trust a run's subject and state, so only an agent's token or an admin may steer a run.")
    return RunOptions(
        user=_user_of(principal, body.user),
        conversation=body.conversation,
        subject=body.subject,
        state=body.state,
        tool_choice=body.tool_choice,
        by=principal.name if token else None,
        token=token.id if token else None,
    )


async def _opened(principal: Client, agent: str) -> None:
    principal.require_agent(agent)


@router.post("/agents/{agent}/runs", status_code=202, dependencies=[Depends(_opened)])
async def start_run(
    app_state: CurrentAppState,
    principal: Client,
    agent: str,
    body: NewRun,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> RunView:
    """Queues a run. It goes on in the background, also after a decision or a restart."""
    chosen, options = await app_state.aagent(agent), _options(principal, body)
    run = await chosen.astart(body.prompt, key=idempotency_key, **options)
    response.headers["Location"] = f"/api/v1/runs/{run.id}"
    return await get_run(app_state, principal, run.id)


def within_reach(principal: Principal, wanted: Filter) -> Filter:
    """The filter, narrowed so that the indexes skip most of what the visitor may not see."""
    if token := principal.agent_token:
        principal.require_agent(wanted.agent or token.agent or "")
        wanted = replace(wanted, agent=token.agent, present_agent=True)
    own = None if principal.admin else token.user if token else principal.name
    if own and wanted.user not in (None, own):
        raise Forbidden("Only an admin may list another user's runs.")
    return replace(wanted, user=own or wanted.user, present_user=bool(own))


@router.get("/runs")
async def list_runs(
    app_state: CurrentAppState, principal: Client, wanted: Wanted, conversation: Name = None
) -> Page[RunView]:
    """The runs that the caller may read. With an `agent`, `conversation` gives one of the caller's own."""
    wanted = within_reach(principal, wanted)
    if conversation:
        token = principal.agent_token
        principal.require_agent(wanted.agent or "")
        user = wanted.user if token else wanted.user or principal.name
        caller = (await app_state.aagent(wanted.agent or "")).profile.caller(user, token.id if token else None)
        thread = Conversation.of_agent(caller, conversation).id
        wanted = replace(wanted, thread=thread, agent=None, user=None, present_agent=True, present_user=True)

    def show(run_id: str) -> RunView | None:
        return (
            view_of(app_state, principal, app_state.store.state(run_id))
            if is_readable(app_state, principal, run_id)
            else None
        )

    return await paged(app_state, listings.runs, wanted, show)


@router.get("/runs/{run_id}")
async def get_run(app_state: CurrentAppState, principal: Client, run_id: str) -> RunView:
    """A run as it stands."""

    def read() -> RunView:
        require_readable(app_state, principal, run_id)
        return view_of(app_state, principal, app_state.store.state(run_id))

    return await asyncio.to_thread(read)


@router.post("/runs/{run_id}/cancel")
async def cancel_run(app_state: CurrentAppState, principal: Client, run_id: str) -> RunView:
    """Stops a run, whichever process has it."""
    await asyncio.to_thread(require_readable, app_state, principal, run_id)
    await app_state.runtime.acancel(run_id, by=principal.name)
    return await get_run(app_state, principal, run_id)


@router.get("/runs/{run_id}/log")
async def run_log(app_state: CurrentAppState, principal: Client, run_id: str) -> list[JsonObject]:
    """A run's events so far."""
    await asyncio.to_thread(require_readable, app_state, principal, run_id)
    return await asyncio.to_thread(lambda: [principal.event(entry) for entry in app_state.store.events(run_id)])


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
    """A run's events as they happen, until it ends. Each has its number as `id`, but for live `text`."""
    await asyncio.to_thread(require_readable, app_state, principal, run_id)
    if await streams.is_over(app_state, run_id, last_event_id):
        return Response(status_code=204)
    events = streams.follow(app_state, credentials_of(request), principal, run_id, last_event_id)
    return StreamingResponse(events, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
