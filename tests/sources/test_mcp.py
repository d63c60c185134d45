"""McpSource against a server built on the SDK, in both eras and over both transports."""

import asyncio

import pytest
from opentelemetry import trace

from sayso.core.errors import ConfigError, OutcomeUnknown, Question
from sayso.core.threads import block
from sayso.core.values import Image, Result
from sayso.sources import McpSource
from tests.sources.servers import shop
from tests.sources.servers.direct import Ledger, answer_to, call, report_of, reveal, tools, until
from tests.sources.servers.loopback import Served

EVERY_WAY = ["modern stdio", "modern http", "handshake stdio", "handshake http"]
handshake_era = pytest.mark.parametrize("way", EVERY_WAY[2:], indirect=True)


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Each way's source and ledger, made once: a child takes a second to start."""
    ways, servers = {}, []
    for way in EVERY_WAY:
        (era, transport), folder = way.split(), tmp_path_factory.mktemp("shop")
        if transport == "http":
            servers.append(Served(shop.app(folder, era)).__enter__())
        keys = {"url": f"{servers[-1].url}/mcp"} if transport == "http" else shop.command(folder, era)
        ways[way] = McpSource("shop", **keys), Ledger(folder)
    yield ways
    for source, _ in ways.values():
        block(source.aclose())
    for server in servers:
        server.__exit__()


@pytest.fixture(params=EVERY_WAY)
def way(request, opened):
    source, ledger = opened[request.param]
    ledger.clear()
    return source, ledger


async def asked(source, tool, arguments):
    with pytest.raises(Question) as caught:
        await call(source, tool, arguments)
    return caught.value


async def test_tools_arrive_unclassified_with_their_hints(way):
    listed = await tools(way[0])
    echo, find = listed["echo"], listed["find"]
    assert (echo.full_name, echo.description, echo.remote, echo.severity) == ("shop.echo", "Say it back.", True, None)
    assert echo.schema["required"] == ["message"]
    assert (echo.untrusted, find.untrusted) == (True, False)
    assert find.hints["outputSchema"]["required"] == ["order", "cents"]
    assert find.hints.items() > {"readOnlyHint": True, "openWorldHint": False, "title": "Find an order"}.items()


async def test_results(way):
    source, _ = way
    assert await call(source, "echo", {"message": " 12\né "}) == Result(" 12\né ", sources=[], images=[])
    assert (await call(source, "find", {"order": "A17"})).content == {"order": "A17", "cents": 4000}
    photo = await call(source, "photo")
    assert (photo.images, photo.audit) == ([Image(shop.PIXEL)], {"_meta": {"n": 1}})
    assert "No order B2" in str(await report_of(call(source, "find", {"order": "B2"})))


async def test_calls_at_once_each_get_their_own_result(way):
    words = [f"word {number}" for number in range(20)]
    results = await asyncio.gather(*(call(way[0], "echo", {"message": word}) for word in words))
    assert [result.content for result in results] == words


async def test_a_result_of_megabytes(way):
    assert (await call(way[0], "echo", {"message": "é" * 1_000_000})).content == "é" * 1_000_000


async def test_cancelling_reaches_the_server(way):
    source, ledger = way
    waiting = asyncio.create_task(call(source, "echo", {"message": "wait"}))
    await until(lambda: ledger.lines)
    waiting.cancel()
    await until(lambda: ledger.lines == ["wait", "cancelled"])
    assert (await call(source, "echo", {"message": "next"})).content == "next"


async def test_a_change_is_followed_and_other_operations_stay(way):
    source, _ = way
    before = await source.operations(reveal)
    await call(source, "echo", {"message": "same"})
    assert await source.operations(reveal) is before
    await call(source, "grow")

    async def has_grown():
        return "sprout" in await tools(source)

    await until(has_grown, seconds=10)
    assert set(before) < set(await source.operations(reveal))


async def test_the_trace_goes_along(way):
    span = trace.NonRecordingSpan(trace.SpanContext(0xABC, 0xDEF, is_remote=False, trace_flags=trace.TraceFlags(1)))
    with trace.use_span(span):
        assert (await call(way[0], "trace")).content == f"00-{0xABC:032x}-{0xDEF:016x}-01"
    assert (await call(way[0], "trace")).content == "none"


async def test_a_question_is_answered_with_the_forms_defaults(way):
    source, ledger = way
    question = await asked(source, "ship", {"order": "A17"})
    assert (str(question), question.schema["required"], ledger.lines) == ("Where should A17 go?", ["city"], [])
    result = await call(source, "ship", {"order": "A17"}, answer_to(question, {"city": "Oslo"}))
    assert (result.content, ledger.lines) == ("A17 goes to Oslo, NO", ["shipped A17"])


async def test_a_question_is_declined(way):
    source, ledger = way
    question = await asked(source, "ship", {"order": "A17"})
    await report_of(call(source, "ship", {"order": "A17"}, answer_to(question, None)))
    assert ledger.lines == []


@handshake_era
async def test_blocked_calls_resume_in_any_order_and_act_once(way):
    source, ledger = way
    first, second = [await asked(source, "charge", {"order": order}) for order in "AB"]
    assert (await call(source, "charge", {"order": "B"}, answer_to(second, {"city": "Bern"}))).content == "B: Bern"
    assert (await call(source, "charge", {"order": "A"}, answer_to(first, None))).content == "A: decline"
    assert ledger.lines == ["charged A", "charged B"]


@handshake_era
async def test_a_question_never_goes_to_another_call(way):
    source, _ = way
    orders = ["A1", "B2", "C3"]
    work = [call(source, "charge", {"order": order}) for order in orders]
    *outcomes, plain = await asyncio.gather(*work, call(source, "echo", {"message": "hi"}), return_exceptions=True)
    questions = {order: one for order, one in zip(orders, outcomes, strict=True) if isinstance(one, Question)}
    assert plain.content == "hi" and questions
    for order, question in questions.items():
        assert order in str(question)
        assert (await call(source, "charge", {"order": order}, answer_to(question, None))).content.startswith(order)


@handshake_era
async def test_a_blocked_call_is_not_repeated_once_its_connection_is_gone(way):
    source, ledger = way
    question = await asked(source, "charge", {"order": "A"})
    await source.aclose()
    with pytest.raises(OutcomeUnknown, match="cannot be resumed"):
        await call(source, "charge", {"order": "A"}, answer_to(question, {"city": "Oslo"}))
    assert ledger.lines == ["charged A"]


async def test_a_modern_question_outlives_both_processes_only_if_the_servers_key_does(tmp_path, serve, closing):
    def source(**options):
        return closing(McpSource("shop", url=serve(shop.app(tmp_path, **options)).url + "/mcp"))

    answer = answer_to(await asked(source(), "ship", {"order": "A17"}), {"city": "Oslo"})
    with pytest.raises(OutcomeUnknown, match="cannot resume after its question"):
        await call(source(lasting_key=False), "ship", {"order": "A17"}, answer)
    assert (await call(source(), "ship", {"order": "A17"}, answer)).content == "A17 goes to Oslo, NO"
    assert Ledger(tmp_path).lines == ["shipped A17"]


@pytest.mark.parametrize(("untrusted", "expected"), [(True, {True}), (False, {False}), (None, {True, False})])
async def test_the_source_has_the_last_word_on_trust(tmp_path, serve, closing, untrusted, expected):
    source = closing(McpSource("shop", url=serve(shop.app(tmp_path)).url + "/mcp", untrusted=untrusted))
    assert {operation.untrusted for operation in await source.operations(reveal)} == expected


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({}, "either a `command` or a `url`"),
        ({"command": "x", "url": "http://h"}, "not both"),
        ({"command": "x", "headers": {"A": "b"}}, "takes `env`"),
        ({"url": "http://h", "env": {"A": "b"}}, "takes no `args`"),
        ({"command": "x", "args": "-y server"}, "must be a list"),
        ({"url": "localhost:8000/mcp"}, "must look like"),
        ({"url": "http://h:port"}, "must look like"),
        ({"url": "https://me:password@h"}, "belong in `headers`"),
        ({"command": "x", "repeats": "always"}, "can only be 'allow'"),
        ({"command": "x", "errors": True}, "can only be 'certain'"),
        ({"command": "x", "timeout": 0}, "not a duration"),
    ],
)
def test_wrong_keys(keys, problem):
    with pytest.raises(ConfigError, match=problem):
        McpSource("shop", **keys)
