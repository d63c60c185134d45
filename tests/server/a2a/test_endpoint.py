"""An agent through the official A2A client, and through another Sayso."""

import asyncio
import uuid
from contextlib import asynccontextmanager
from functools import partial

import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_data_part
from a2a.utils import errors

from sayso import Agent, Rule, Runtime, load
from sayso.core.errors import ModelError
from sayso.core.events import PRIVATE_ERROR
from sayso.core.shield import Alarm
from sayso.core.threads import block
from sayso.sources import A2ASource
from sayso.store import Journal
from sayso.testing import ScriptedModel, call
from sayso.workers import work
from tests.server.gateway.kit import ledger, make_project, until
from tests.server.kit import Halting
from tests.server.live import bearer, serving

REFUND = call("refund", order="A1", cents=500)


@pytest.fixture
def live(serve):
    return serve()


def script(live, *turns):
    live.project.agents["support"].model = model = ScriptedModel(*turns)
    return model


@asynccontextmanager
async def connected(live, token=None, **config):
    headers = bearer(token or live.token(agent="support", user="u1"))
    async with httpx.AsyncClient(headers=headers, timeout=30, trust_env=False, verify=False) as http:
        yield await create_client(f"{live.url}/a2a/support", ClientConfig(httpx_client=http, **config))


def message(*parts, to=None, **fields):
    fields = {
        "message_id": uuid.uuid4().hex,
        **({"task_id": to.id, "context_id": to.context_id} if to else {}),
    } | fields
    parts = [types.Part(text=part) if isinstance(part, str) else part for part in parts]
    return types.SendMessageRequest(message=types.Message(role=types.Role.ROLE_USER, parts=parts, **fields))


async def send(client, *parts, **fields):
    """The task, once the client has heard all that there is to hear."""
    events = [event async for event in client.send_message(message(*parts, **fields))]
    return await get(client, events[0].task) if len(events) > 1 else events[0].task


async def get(client, task):
    return await client.get_task(types.GetTaskRequest(id=task.id))


def state(task):
    return types.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def answer(task):
    [artifact] = task.artifacts
    return artifact.parts[0].text


def test_the_card_needs_the_token_and_tells_nothing_private(serve):
    live = serve('[server]\npublic_url = "https://agents.example.com"\n')
    script(live)
    live.project.agents["support"].instructions = "Never mention the discount."
    client, path = live.client(live.token(agent="support")), "/a2a/support/.well-known/agent-card.json"
    card = client.get(path)
    assert card.json()["supportedInterfaces"][0]["url"] == "https://agents.example.com/a2a/support"
    assert card.json()["description"] == "Helps with orders."
    assert not any(word in card.text for word in ("discount", "refund"))
    assert [live.client().get(path).status_code, client.get("/a2a/support/x").status_code] == [401, 404]
    assert "no model" in live.client(live.token(agent="viewer")).get("/a2a/viewer").text


@pytest.mark.parametrize("streaming", [False, True])
async def test_a_task_is_a_run_and_its_context_the_conversation(live, streaming):
    model = script(live, call("get_order", order="A1"), "It costs 40.", "You asked about A1.", "Who?")
    async with connected(live, streaming=streaming) as client:
        task = await send(client, "Look up", new_data_part({"order": 17}))
        run = live.project.runtime.get_run(task.id)
        assert (state(task), answer(task)) == ("completed", "It costs 40.")
        assert (run.prompt, run.user, run.conversation) == ('Look up\n{"order":17}', "u1", task.context_id)
        await send(client, "What did I ask?", context_id=task.context_id)
    async with connected(live, live.token(agent="support")) as stranger:
        await send(stranger, "What did I ask?", context_id=task.context_id)
    assert [len(request.messages) for request in model.requests] == [1, 3, 5, 1]


async def test_text_streams_before_the_run_ends_and_the_artifact_comes_out_as_the_answer(live):
    class Slow(ScriptedModel):
        async def reply(self, request, on_text=None):
            await asyncio.sleep(0.1)
            on_text("One ")
            await until((live.project.folder / "go").exists)
            return await super().reply(request)

    for turns in (["One two"], [call("get_order", order="A1"), "Three"]):
        live.project.agents["support"].model, text = Slow(*turns), ""
        async with connected(live) as client:
            async for event in client.send_message(message("Count")):
                if event.HasField("artifact_update"):
                    (live.project.folder / "go").touch()
                    piece = event.artifact_update
                    text = text * piece.append + piece.artifact.parts[0].text
        assert (text, piece.last_chunk, state(event.status_update)) == (turns[-1], True, "completed")


async def test_an_approval_is_out_of_the_callers_reach_and_the_task_outlasts_a_restart(tmp_path, location):
    with load(make_project(tmp_path / "project"), store=location) as project, serving(project) as live:
        script(live, REFUND)
        token = live.token(agent="support")
        async with work(project), connected(live, token) as client:
            task = await send(client, "Refund A1")
            assert "refund" in task.status.message.parts[0].text
            again = await send(client, "I approve.", new_data_part({"approved": True}), to=task)
            assert (state(task), again.status, ledger(project)) == ("auth_required", task.status, [])
    with load(project.folder, store=location) as project, serving(project) as live:
        model = script(live, "Done.")
        async with work(project), connected(live, token) as client:
            async for event in client.subscribe(types.SubscribeToTaskRequest(id=task.id)):
                if event.HasField("task"):
                    assert state(event.task) == "auth_required"
                    await project.runtime.aapprove(project.runtime.get_run(task.id).pending[0].id, by="dana")
            assert (state(event.status_update), answer(await get(client, task))) == ("completed", "Done.")
    assert ledger(project) == ["refund A1 500"]
    assert "I approve" not in str(model.requests)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("number", ["2", new_data_part(2)])
async def test_the_caller_answers_questions_and_a_resent_message_counts_once(live, streaming, number):
    model = script(live, call("pick_size"), "Ordered.")
    async with connected(live, streaming=streaming) as client:
        task = await send(client, "Order hats", message_id="m1")
        assert (state(task), task.status.message.parts[0].text) == ("input_required", "Which size?")
        assert (await send(client, "Order hats", message_id="m1")).id == task.id
        with pytest.raises(errors.InvalidParamsError, match="must be one of"):
            await send(client, "XL", to=task)
        for _ in range(2):
            assert (await send(client, "L", to=task, message_id="m2")).status.message.parts[0].text == "How many?"
        assert state(await send(client, number, to=task)) == "completed"
        with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
            await send(client, "More", to=task)
    assert model.results == ["2 of L"]


async def test_other_pauses_and_failures_have_their_states(live):
    script(live, call("count_stock", item="hats"), call("charge", order="A1", fault="lost"), ModelError("No quota."))
    runtime = live.project.runtime
    async with connected(live, streaming=False, polling=True) as client:
        task = await send(client, "Count, then charge")
        [external] = await until(lambda: runtime.runs(status="paused") and runtime.get_run(task.id).pending)
        assert state(await get(client, task)) == "working"
        await runtime.asubmit(external.id, 7)
        [lost] = await until(lambda: runtime.runs(status="paused") and runtime.get_run(task.id).unknown)
        assert state(await get(client, task)) == "auth_required"
        await runtime.aresolve(lost.id, happened=True, by="dana")
        await until(lambda: runtime.runs(status="failed"))
        failed = await get(client, task)
    assert (state(failed), failed.status.message.parts[0].text) == ("failed", PRIVATE_ERROR)


async def test_hanging_up_leaves_the_task_running_and_cancelling_stops_it(live):
    script(live, call("ship", order="A1"), "Hello.")
    async with connected(live) as client:
        events = client.send_message(message("Ship A1"))
        task = (await anext(events)).task
        await until(lambda: ledger(live.project))
        await events.aclose()
        with pytest.raises(errors.UnsupportedOperationError, match="asked nothing"):
            await send(client, "Hurry", to=task)
        assert state(await get(client, task)) == "working"
        runtime, cancel = live.project.runtime, partial(client.cancel_task, types.CancelTaskRequest(id=task.id))
        cancelling = asyncio.create_task(cancel())
        await until(lambda: block(Journal.open(runtime.store, task.id)).state.cancelling)
        (live.project.folder / "go").touch()  # a write that has begun runs to its end
        assert state(await cancelling) == state(await cancel()) == "canceled"
        assert [made.status for made in runtime.get_run(task.id).calls] == ["ok"]
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=(await send(client, "Hello")).id))


async def test_a_token_has_only_its_own_tasks(live):
    script(live, call("pick_size"), "One.", "Two.")
    async with connected(live) as client, connected(live) as other:
        task = await send(client, "Order hats")
        ids = [task.id] + [(await send(client, "Hello", context_id="c")).id for _ in range(2)]
        for attempt in (
            get(other, task),
            get(other, types.Task(id="run_\0")),
            send(other, "S", to=task),
            other.cancel_task(types.CancelTaskRequest(id=task.id)),
            anext(other.subscribe(types.SubscribeToTaskRequest(id=task.id))),
        ):
            with pytest.raises(errors.TaskNotFoundError):
                await attempt

        async def listed(client, **wanted):
            page = await client.list_tasks(types.ListTasksRequest(**wanted))
            return [ids.index(task.id) for task in page.tasks], page.next_page_token

        assert await listed(other) == ([], "")
        first, page_token = await listed(client, page_size=2)
        assert (first, await listed(client, page_token=page_token)) == ([2, 1], ([0], ""))
        assert await listed(client, context_id="c") == ([2, 1], "")
        assert await listed(client, status=types.TaskState.TASK_STATE_INPUT_REQUIRED) == ([0], "")


async def test_the_task_that_was_updated_last_is_listed_first(live):
    script(live, call("pick_size"), "One.", "Two.")
    async with connected(live) as client:
        oldest, middle, newest = [await send(client, "Hello") for _ in range(3)]
        await client.cancel_task(types.CancelTaskRequest(id=oldest.id))
        listed, page_token = [], None
        while page_token != "":
            page = await client.list_tasks(types.ListTasksRequest(page_size=1, page_token=page_token))
            listed, page_token = [*listed, *page.tasks], page.next_page_token
        assert [task.id for task in listed] == [oldest.id, newest.id, middle.id]
        recent = await client.list_tasks(types.ListTasksRequest(status_timestamp_after=newest.status.timestamp))
        assert list(recent.tasks) == listed[:2]
        with pytest.raises(errors.InvalidParamsError, match="pageToken"):
            await client.list_tasks(types.ListTasksRequest(page_token="nonsense"))


@pytest.mark.parametrize(
    ("method", "headers", "code"),
    [
        ("message/send", {}, -32009),
        ("tasks/get", {"A2A-Version": "0.3"}, -32009),
        ("GetTask", {"A2A-Version": "2.0"}, -32009),
        ("message/send", {"A2A-Version": "1.0"}, -32601),
        ("GetTask", {"A2A-Version": "1.0", "Content-Type": "text/plain"}, -32005),
        ("GetTask", {"A2A-Version": "1.0", "Content-Type": "application/a2a+json; charset=utf-8"}, -32001),
    ],
)
def test_another_version_or_content_type_is_named(live, method, headers, code):
    script(live)
    body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": {"id": "x"}}
    reply = live.acting(agent="support").post("/a2a/support", json=body, headers=headers).json()
    assert (reply["error"]["code"], reply["id"]) == (code, None if code == -32005 else 7)


def test_a_client_may_keep_the_card_until_it_changes(live):
    script(live)
    fetch = partial(live.acting(agent="support").get, "/a2a/support/.well-known/agent-card.json")
    first = fetch()
    assert first.headers["Cache-Control"] == "private, max-age=300"
    known = {"If-None-Match": f'"other", W/{first.headers["ETag"]}'}
    assert fetch(headers=known).status_code == 304
    live.project.agents["support"].description = "Something new."
    assert fetch(headers=known).json()["description"] == "Something new."


async def test_a_subscription_ends_with_its_token(live):
    script(live, REFUND)
    async with connected(live, live.token("partner", agent="support")) as client:
        events = client.subscribe(types.SubscribeToTaskRequest(id=(await send(client, "Refund A1")).id))
        await anext(events)
        live.accounts.revoke_token("partner", by="dana")
        with pytest.raises(errors.TaskNotFoundError, match="revoked"):
            await anext(events)


async def test_a_request_that_waits_for_its_answer_ends_with_its_token(live):
    live.project.agents["support"].model = model = Halting()
    async with connected(live, live.token("partner", agent="support"), streaming=False) as client:
        waiting = asyncio.create_task(send(client, "Go"))
        await until(live.project.runtime.runs)
        live.accounts.revoke_token("partner", by="dana")
        model.begin.set()
        model.finish.set()
        with pytest.raises(errors.TaskNotFoundError, match="revoked"):
            await waiting


@pytest.mark.parametrize("odd", [r'"\ud800"', "NaN"])
def test_what_is_not_json_is_a_parse_error(live, odd):
    script(live)
    body = f'{{"jsonrpc": "2.0", "id": {odd}, "method": "GetTask", "params": {{"id": "x"}}}}'
    assert live.acting(agent="support").post("/a2a/support", content=body).json()["error"]["code"] == -32700


async def test_a_prompt_that_a_shield_blocks_is_rejected(live):
    class Closed:
        name = "closed"

        def check(self, content):
            return Alarm("block", "We are closed.")

    model = script(live)
    live.project.agents["support"].shields = [Closed()]
    async with connected(live) as client:
        assert (state(await send(client, "Hello")), model.requests) == ("rejected", [])


async def test_what_cannot_be_a_prompt_is_refused_before_any_run(live):
    script(live)
    async with connected(live) as client:
        with pytest.raises(errors.ContentTypeNotSupportedError):
            await send(client, "Read this", types.Part(raw=b"%PDF"))
        with pytest.raises(errors.InvalidParamsError, match="empty"):
            await send(client, " ")
    assert live.project.runtime.runs() == []


async def test_one_sayso_calls_another_through_questions_and_an_approval(live, tmp_path):
    script(live, call("pick_size"), REFUND, "Swapped and refunded.")
    theirs = live.project.runtime
    source = A2ASource("help", url=f"{live.url}/a2a/support", headers=bearer(live.token(agent="support")))
    rules = [Rule(source="help", operation="ask", severity="mutating-recoverable")]
    async with Runtime(tmp_path / "ours.db", tools=[source], rules=rules) as ours:
        model = ScriptedModel(call("help__ask", message="Swap my hat"), "All done.")
        agent = Agent(model, tools=["help.*"], role="editor", runtime=ours)
        run = await agent.arun("My hat is too small")
        for asked, reply in [("Which size?", "L"), ("How many?", 1), ("A person has to approve", "They have.")]:
            assert run.pending[0].summary.startswith(asked)
            if reply == "They have.":
                await theirs.aapprove(theirs.calls(status="pending")[0].id, by="dana")
            await ours.asubmit(run.pending[0].id, reply)
            run = await agent.aresume(run.id)
    assert (run.output, model.results) == ("All done.", ["Swapped and refunded."])
    assert ledger(live.project) == ["refund A1 500"]
