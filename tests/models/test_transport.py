"""Failures, retries, keys, proxies and sessions."""

import asyncio
import socket
import sys
import time
import traceback
from email.utils import formatdate

import pytest
from aiohttp import web

from sayso.core.errors import ConfigError, ModelError
from sayso.core.messages import Request, UserMessage
from sayso.models import failures, open_model
from tests.models.formats import Turn
from tests.models.provider import HI, Status, Stream, only, serving

KEY = "sk-very-secret-key"
VARIABLES = {
    "openai-chat": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
    "ollama": ("OLLAMA_API_KEY", "OLLAMA_HOST"),
}
chat = only("openai-chat")


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def ignore(text):
    pass


async def test_retryable_failures_are_retried(provider, on_text):
    provider.will(Status(408), Status(429), Status(529), Turn("Hello"))
    assert (await provider.model().reply(HI, on_text)).text == "Hello"


@chat
async def test_retries_end_and_the_last_error_is_quoted_in_one_line(provider):
    provider.will(*[Status(500)] * 3, Status(503, "Too\nbusy.\x1b[31m" + "!" * 5000))
    with pytest.raises(ModelError, match=rf"^openai-chat:m at {provider.address} answered 503: Too busy\.") as caught:
        await provider.model().reply(HI)
    assert str(caught.value).isprintable() and len(str(caught.value)) < 700


@chat
@pytest.mark.parametrize(
    "status",
    [
        Status(400),
        Status(401),
        Status(429, "insufficient_quota"),
        Status(500, headers={"x-should-retry": "false"}),
        Status(429, headers={"Retry-After": "3600"}),
    ],
)
async def test_lasting_failures_are_not_retried(provider, status):
    provider.will(status)
    with pytest.raises(ModelError, match=f"answered {status.code}.*{status.message}"):
        await provider.model().reply(HI)
    assert len(provider.requests) == 1


@chat
async def test_pauses_grow_and_obey_the_server(provider, monkeypatch):
    pauses, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: (pauses.append(seconds), sleep(0))[1])
    monkeypatch.setattr(failures, "FIRST_DELAY", 0.5)
    provider.will(Status(500), Status(429, headers={"Retry-After": "7"}), Status(500), Turn("Hello"))
    await provider.model().reply(HI)
    assert 0.5 <= pauses[0] <= 0.75 and pauses[1] == 7 and 2 <= pauses[2] <= 2.25


def test_every_way_to_ask_for_a_pause():
    def pause(headers, body=b""):
        return failures.failure_of_status(429, headers, body).retry_after

    assert pause({"retry-after-ms": "250", "Retry-After": "1"}) == 0.25
    assert pause({}, b'{"error": {"details": [{"retryDelay": "12.5s"}]}}') == 12.5
    assert 20 < pause({"Retry-After": formatdate(time.time() + 30, usegmt=True)}) <= 30
    assert pause({"Retry-After": formatdate(0, usegmt=True)}) == 0
    assert [pause({"Retry-After": odd}) for odd in ("soon", "-1", "nan", "")] == [None] * 4


@pytest.mark.parametrize("drop", [True, False])
async def test_a_broken_stream_is_an_error_and_never_a_partial_call(provider, drop):
    events = provider.format.events(Turn(calls=[("c1", "refund", '{"order": "A1", "cents": 5}')]))
    provider.will(*[Stream(events[: max(len(events) // 2, 1)], drop)] * failures.ATTEMPTS)
    with pytest.raises(ModelError, match="broke off its reply"):
        await provider.model().reply(HI, ignore)
    assert not provider.script


async def test_a_stream_is_not_repeated_once_text_was_passed_on(provider):
    events = provider.format.events(Turn("word " * 20))
    provider.will(Stream(events[:10]))
    chunks = []
    with pytest.raises(ModelError, match="broke off its reply"):
        await provider.model().reply(HI, chunks.append)
    assert chunks and len(provider.requests) == 1


async def test_an_error_inside_a_stream(provider):
    busy = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    provider.will(Stream([busy]), Stream([{"error": {"message": "Flagged."}}]))
    with pytest.raises(ModelError, match=r"reported an error: Flagged\.$"):
        await provider.model().reply(HI, ignore)


@pytest.mark.parametrize("text", ["<html>Sign in</html>", "{}", "[]", ""])
async def test_an_answer_that_is_no_reply(provider, on_text, text):
    provider.will(web.Response(text=text, content_type="text/html"))
    with pytest.raises(ModelError, match=r"sent no \w+ reply. Check the address"):
        await provider.model().reply(HI, on_text)


async def test_a_server_that_does_not_stream(provider):
    provider.will(web.json_response(provider.format.whole(Turn("Hello, world"))))
    chunks = []
    await provider.model().reply(HI, chunks.append)
    assert chunks == ["Hello, world"]


@chat
async def test_a_stream_that_stays_open_after_its_end(provider):
    async def linger(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b'data: {"choices": [{"delta": {"content": "Hello"}}]}\n\ndata: [DONE]\n\n')
        await asyncio.Event().wait()

    provider.will(linger)
    assert (await provider.model(options={"timeout": 20}).reply(HI, ignore)).text == "Hello"


@chat
@pytest.mark.parametrize("error", [KeyError, BrokenPipeError])
async def test_an_exception_in_on_text_is_the_callers_own(provider, error):
    def fail(text):
        raise error

    provider.will(Turn("Hello"))
    with pytest.raises(error):
        await provider.model().reply(HI, fail)


@chat
async def test_a_silent_server_meets_the_deadline(provider):
    provider.will(lambda request: asyncio.Event().wait())
    with pytest.raises(ModelError, match=r"did not finish within 0\.2 s"):
        await provider.model(options={"timeout": 0.2}).reply(HI)


async def test_an_unreachable_server_gets_one_clear_line(closed_port):
    address = f"http://127.0.0.1:{closed_port}/v1"
    with pytest.raises(ModelError) as caught:
        await open_model("openai-chat:m", base_url=address).reply(HI)
    assert str(caught.value) == (
        f"openai-chat:m at {address} cannot be reached (connection refused). "
        "Check the address, and that the server is up."
    )


async def test_key_and_address_come_from_the_vendors_variables(provider, monkeypatch):
    model = provider.model(base_url=None, headers={"X-Team": "blue"})
    for key, _ in VARIABLES.values():
        monkeypatch.setenv(key, "another-vendors")
    monkeypatch.setenv(VARIABLES[provider.prefix][0], f"{KEY}\r\n")
    monkeypatch.setenv(VARIABLES[provider.prefix][1], provider.address + "/")
    assert model.address().startswith(provider.address.removesuffix("/v1"))
    provider.will(Turn("Hello"))
    await model.reply(HI)
    headers = provider.requests[0].headers
    assert headers.get("x-goog-api-key") == KEY or headers["Authorization"] == f"Bearer {KEY}"
    assert headers["X-Team"] == "blue" and "another-vendors" not in str(headers)


async def test_a_custom_address_needs_no_key(provider):
    provider.will(Turn("Hello"))
    await provider.model().reply(HI)
    assert not {"authorization", "x-goog-api-key"} & {name.lower() for name in provider.requests[0].headers}


@pytest.mark.parametrize("prefix", ["openai", "openai-chat", "anthropic", "gemini"])
async def test_the_vendors_own_address_needs_a_key(prefix):
    with pytest.raises(ConfigError, match=f"{prefix}:m needs a key: set .*{VARIABLES[prefix][0]}"):
        await open_model(f"{prefix}:m").connect()


async def test_credentials_stay_out_of_errors_and_reprs(provider):
    provider.will(Status(401, f"Wrong key {KEY}, token-in-header, query-secret or pass%20word"))
    address = provider.address.replace("//", "//ada:pass%20word@") + "?code=query-secret"
    model = provider.model(api_key=KEY, base_url=address, headers={"X-Api-Key": "token-in-header"})
    with pytest.raises(ModelError, match=r"Wrong key \[hidden\], \[hidden\], \[hidden\] or \[hidden\]$") as caught:
        await model.reply(HI, ignore)
    shown = "".join(traceback.format_exception(caught.value)) + repr(model) + repr(await model.connect())
    assert not any(secret in shown for secret in (KEY, "token-in-header", "query-secret", "pass%20word"))
    assert provider.requests[0].query["code"] == "query-secret"


@chat
@pytest.mark.parametrize("key", ["sk-one\nsk-two", "“sk-quoted”"])
async def test_a_key_that_cannot_be_sent_is_not_repeated(provider, key):
    with pytest.raises(ConfigError, match="character that HTTP forbids") as caught:
        await provider.model(api_key=key).reply(HI)
    assert "sk-" not in str(caught.value)


@pytest.mark.parametrize("address", ["localhost:8000", "ftp://host", "http://", "http://host:port", "http://[::1"])
async def test_a_wrong_address(address):
    with pytest.raises(ConfigError, match="The address of openai-chat:m must look like"):
        await open_model("openai-chat:m", base_url=address).connect()


@chat
async def test_redirects_are_not_followed(provider):
    async with serving("openai-chat") as other:
        provider.will(Status(307, headers={"Location": f"{other.address}/chat/completions"}))
        with pytest.raises(ModelError, match=f"redirects to {other.address}"):
            await provider.model(api_key=KEY).reply(HI)
        assert not other.requests


@chat
async def test_proxy_variables(provider, monkeypatch, closed_port):
    monkeypatch.setenv("HTTP_PROXY", provider.address.removesuffix("/v1").replace("http://", "ada:proxy-pass@"))
    provider.will(Turn("Hello"))
    await provider.model(base_url=f"http://127.0.0.1:{closed_port}/v1").reply(HI)
    assert provider.requests[0].headers["Host"] == f"127.0.0.1:{closed_port}"
    assert provider.requests[0].headers["Proxy-Authorization"] == "Basic YWRhOnByb3h5LXBhc3M="

    monkeypatch.setenv("HTTP_PROXY", f"http://ada:proxy-pass@127.0.0.1:{closed_port}")
    with pytest.raises(ModelError, match=rf"\(through the proxy 127.0.0.1:{closed_port}\) cannot be reached"):
        await provider.model().reply(HI)
    async with serving("ollama") as ollama:
        ollama.will(Turn("Direct"))
        assert (await ollama.model().reply(HI)).text == "Direct"
    provider.will(Turn("Direct"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert (await provider.model().reply(HI)).text == "Direct"


@chat
async def test_models_share_a_connection_and_no_cookies(provider, on_text):
    ports = []

    async def note(request):
        ports.append(request.transport.get_extra_info("peername")[1])
        return Status(500, headers={"Set-Cookie": "who=ada"}) if len(ports) == 1 else Turn("Hello")

    provider.will(note, note, note)
    for _ in range(2):
        await provider.model(base_url=provider.address.replace("127.0.0.1", "localhost")).reply(HI, on_text)
    assert len(set(ports)) == 1 and "Cookie" not in provider.requests[-1].headers


@chat
async def test_concurrent_requests_are_not_throttled(provider):
    all_here = asyncio.Barrier(300)

    async def wait_for_all(request):
        await all_here.wait()
        return Turn("Hello")

    provider.will(*[wait_for_all] * 300)
    model = provider.model(options={"timeout": 30})
    assert {reply.text for reply in await asyncio.gather(*(model.reply(HI) for _ in range(300)))} == {"Hello"}


@chat
@pytest.mark.filterwarnings("error")
async def test_a_large_request(provider):
    provider.will(Status(500), Turn("Hello"))
    await provider.model().reply(Request(messages=[UserMessage("x" * 3_000_000)]))
    assert [len(seen.history[0][1]) for seen in provider.seen] == [3_000_000] * 2


LOOPS = """
import asyncio, sys, threading
from sayso.core.messages import Request, UserMessage
from sayso.core.threads import block
from sayso.models import open_model

model = open_model("openai-chat:m", base_url=sys.argv[1])
assert "aiohttp" not in sys.modules and "sayso.models.gemini" not in sys.modules

async def ask():
    print((await model.reply(Request(messages=[UserMessage("Hi")]))).text, end="")

asyncio.run(ask())
block(ask())
thread = threading.Thread(target=asyncio.run, args=(ask(),))
thread.start()
thread.join()
for _ in range(2):
    loop = asyncio.new_event_loop()
    loop.run_until_complete(ask())
    loop.close()
assert "tenacity" not in sys.modules
"""


@chat
async def test_successive_loops_and_threads_leave_no_session_open(provider):
    provider.will(*[Turn("x")] * 5)
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", LOOPS, provider.address, **pipes)
    assert await process.communicate() == (b"xxxxx", b"")
