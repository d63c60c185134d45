"""A2ASource against an agent built on the SDK."""

import asyncio

import pytest
from opentelemetry import trace
from starlette.responses import JSONResponse, PlainTextResponse

from sayso.core.errors import OutcomeUnknown, Question, RemoteError, SourceError, ToolError
from sayso.core.values import Image
from sayso.sources import A2ASource
from tests.sources.servers import agent
from tests.sources.servers.direct import Ledger, answer_to, call, report_of, run, tools, until

WAYS = {"streaming": {}, "polling": {"streaming": False}, "rest": {"binding": "HTTP+JSON"}}
every_way = pytest.mark.parametrize("server", WAYS, indirect=True)


@pytest.fixture
def server(request, serve, tmp_path):
    return serve(agent.app(tmp_path, **WAYS[getattr(request, "param", "streaming")]))


@pytest.fixture
def source(server, closing):
    return closing(A2ASource("clerk", url=server.url, headers={"Authorization": "Bearer token"}))


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)


async def ask(source, message, answer=None):
    return await call(source, "ask", {"message": message}, answer)


async def asked(source, message, answer=None):
    with pytest.raises(Question) as caught:
        await ask(source, message, answer)
    return caught.value


async def test_the_card_describes_the_tool(server, closing):
    source = closing(A2ASource("clerk", url=f"{server.url}/.well-known/agent-card.json"))
    [operation] = (await tools(source)).values()
    assert (operation.full_name, operation.severity, operation.untrusted) == ("clerk.ask", None, True)
    assert operation.description == "Ask the agent Clerk. Looks after orders.\nIts skills:\n- Shipping: Sends parcels."


@every_way
async def test_outcomes(source):
    assert (await ask(source, "greet")).content == "Hello"
    report = await ask(source, "report")
    assert report.content["text"].startswith("One, two.\n")
    assert repr(report.content["structured"]["order"]) == "17" and report.content["structured"]["kilos"] == 1.5
    assert (report.images, report.sources) == ([Image("cG5n")], ["shop://orders/17"])
    assert report.audit["task"] and report.audit["artifacts"][0]["name"] == "Report"
    assert str(await report_of(ask(source, "fail"))) == "Out of stock"
    with pytest.raises(RemoteError, match="was cancelled"):
        await ask(source, "give up")


@every_way
async def test_a_task_that_asks_is_kept_and_answered_over_a_new_connection(source, ledger):
    first = await asked(source, "ship")
    await source.aclose()
    second = await asked(source, "ship", answer_to(first, "unsure"))
    result = await ask(source, "ship", answer_to(second, "Oslo"))
    assert str(first) == str(second) == "Which city?"
    assert (result.content, result.audit["task"]) == ("Packed.\nOslo", first.state["task"])
    assert ledger.lines == ["ship", "unsure", "Oslo"]


async def test_a_need_for_authorization_is_a_question(source):
    question = await asked(source, "sign in")
    assert str(question) == "The agent needs authorization."
    assert (await ask(source, "sign in", answer_to(question, "done"))).content == "done"


async def test_a_forgotten_task_is_not_started_again(source, server, ledger, tmp_path):
    question = await asked(source, "ship")
    server.app = agent.app(tmp_path)
    with pytest.raises(OutcomeUnknown, match="cannot be read"):
        await ask(source, "ship", answer_to(question, "Oslo"))
    assert ledger.lines == ["ship"]


@every_way
async def test_cancelling_cancels_the_task(source, ledger):
    waiting = asyncio.create_task(ask(source, "wait"))
    await until(lambda: ledger.lines)
    waiting.cancel()
    await until(lambda: ledger.lines == ["wait", "cancelled"])


async def test_a_broken_stream_is_followed_by_polling(source, server, ledger):
    inner = server.app

    async def cutting(scope, receive, send):
        async def cut(message):
            await send(message)
            if message.get("body", b"").startswith(b"data:"):
                raise ConnectionError

        await inner(scope, receive, cut)

    server.app = cutting
    assert (await ask(source, "report")).content["text"].startswith("One, two.")
    assert ledger.lines == ["report"]


@pytest.mark.parametrize(
    ("response", "error", "words"),
    [
        (PlainTextResponse("", 401), ToolError, "401"),
        (PlainTextResponse("", 404), ToolError, "nothing answers at /rpc"),
        (JSONResponse({"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "Bad"}}), RemoteError, "Bad"),
        (PlainTextResponse("", 502), RemoteError, "502"),
        (PlainTextResponse("", 422), ToolError, "422"),
        (PlainTextResponse("", 408), OutcomeUnknown, "408"),
        (PlainTextResponse("<html>"), OutcomeUnknown, "Invalid"),
        (JSONResponse({"jsonrpc": "2.0", "id": 1, "result": {}}), OutcomeUnknown, "names no task"),
        (JSONResponse({"jsonrpc": "2.0", "id": 1, "result": 7}), OutcomeUnknown, "clerk"),
    ],
)
async def test_failures_say_whether_the_message_can_have_been_taken_up(source, server, response, error, words):
    operation = (await tools(source))["ask"]
    server.app = response
    with pytest.raises(error, match=words):
        await run(operation, {"message": "hi"})
    assert [method for method, *_ in server.requests] == ["GET", "POST"]


async def test_a_huge_result_is_refused(source):
    with pytest.raises(OutcomeUnknown, match="more than 16 MiB"):
        await ask(source, "flood")


async def test_headers_and_the_trace_reach_the_configured_host(source, server):
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(0xABC, 0xDEF, is_remote=False))):
        await ask(source, "hi")
    _, path, headers = server.requests[-1]
    assert (path, headers["authorization"], headers["a2a-version"]) == ("/rpc", "Bearer token", "1.0")
    assert f"{0xABC:032x}" in headers["traceparent"]


@pytest.mark.parametrize(
    ("card", "words"), [(PlainTextResponse("<html>"), "no agent card"), (JSONResponse({"name": "x"}), "offers neither")]
)
async def test_an_unusable_card(source, server, card, words):
    server.app = card
    with pytest.raises(SourceError, match=words):
        await tools(source)
