"""Reading calls, and deciding on those that wait. Who decides is the request's principal, never a name in the body."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from sayso.core.json import Json, JsonObject
from sayso.core.results import Call
from sayso.server.api.basics import Before, Body, Client, CurrentProject, Name, PageSize, Person, Wanted, api_router
from sayso.services import approvals, calls, inbox
from sayso.services.inbox import InboxPage
from sayso.services.paging import Page

router = api_router("calls")


class DecisionBody(Body):
    version: int | None = None
    """The call's `version` when it was shown. If the call has changed since, the response is 409."""


class Approval(DecisionBody):
    arguments: JsonObject | None = None
    """All the arguments, in place of those that were asked for."""


class Rejection(DecisionBody):
    reason: Annotated[str, Field(max_length=2000)] = ""
    """The model reads the reason."""


class Submission(DecisionBody):
    result: Json
    """The answer to a question, or an external tool's result."""


class Resolution(DecisionBody):
    happened: StrictBool


@router.get("/approvals", name="inbox")
def list_waiting(
    project: CurrentProject,
    principal: Person,
    before: Before = None,
    limit: PageSize = 50,
    agent: Name = None,
    tool: Name = None,
    order: Literal["newest", "oldest"] = "newest",
) -> InboxPage:
    """Lists what waits for the caller: approvals, questions, external results and unknown outcomes."""
    return inbox.page(
        project.runtime, principal, agent=agent, tool=tool, cursor=before, limit=limit, oldest_first=order == "oldest"
    )


@router.get("/approvals/decided")
def list_decided(project: CurrentProject, principal: Person) -> list[Call]:
    """Lists the last 25 calls that the caller decided through a server, latest first, as they stand now."""
    return inbox.decided(project.runtime, principal)


@router.get("/calls")
def list_calls(project: CurrentProject, principal: Client, wanted: Wanted) -> Page[Call]:
    """Lists the calls in the runs that the caller may read."""
    return calls.listing(project.runtime, principal, wanted)


@router.get("/calls/{call_id}")
def get_call(project: CurrentProject, principal: Client, call_id: str) -> Call:
    """Returns one of the caller's calls, or one that waits for them."""
    return calls.get(project.runtime, principal, call_id)


@router.post("/calls/{call_id}/approve")
async def approve(project: CurrentProject, principal: Person, call_id: str, body: Approval | None = None) -> Call:
    """Approves a call. A call that could not run now gets 403 and stays pending. A second decision gets 409."""
    body = body or Approval()
    return await approvals.approve(project, principal, call_id, arguments=body.arguments, version=body.version)


@router.post("/calls/{call_id}/reject")
async def reject(project: CurrentProject, principal: Person, call_id: str, body: Rejection | None = None) -> Call:
    """Refuses a call, or declines to answer a question."""
    body = body or Rejection()
    return await approvals.reject(project, principal, call_id, reason=body.reason, version=body.version)


@router.post("/calls/{call_id}/submit")
async def submit(project: CurrentProject, principal: Client, call_id: str, body: Submission) -> Call:
    """Answers a question, or gives an external tool's result."""
    return await approvals.submit(project, principal, call_id, body.result, version=body.version)


@router.post("/calls/{call_id}/resolve")
async def resolve(project: CurrentProject, principal: Person, call_id: str, body: Resolution) -> Call:
    """Settles an unknown outcome. A call that did not happen runs again."""
    return await approvals.resolve(project, principal, call_id, happened=body.happened, version=body.version)
