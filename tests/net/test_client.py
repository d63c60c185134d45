"""Models, sources and search clients read proxy variables alike, and name a bad certificate alike."""

import asyncio
import os
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from urllib.parse import urlsplit

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sayso.core.errors import ConfigError, ModelError, SourceError, ToolError
from sayso.core.messages import Request
from sayso.models import open_model
from sayso.net.addresses import proxy_for
from sayso.research.clients import SearxngClient
from sayso.sources import A2ASource, LlamaStackSource, McpSource
from sayso.sources.http_client import HttpClient

FAILURES = (ModelError, SourceError, ToolError)


async def listed(source):
    try:
        await source.operations(str)
    finally:
        await source.aclose()


CLIENTS = {
    "model": lambda url: open_model("openai-chat:m", base_url=url, api_key="made-up").reply(Request(messages=[])),
    "mcp": lambda url: listed(McpSource("s", url=url)),
    "a2a": lambda url: listed(A2ASource("s", url=url)),
    "llama-stack": lambda url: listed(LlamaStackSource("s", url=url, tool_group="g")),
    "search": lambda url: SearxngClient(url).search("q"),
}
every_client = pytest.mark.parametrize("ask", CLIENTS.values(), ids=CLIENTS)


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def listen():
    """Starts a server that turns all away, and gives its address and the list of its requests' methods."""
    runners = []

    async def start(tls=None):
        async def refuse(request):
            methods.append(request.method)
            return web.Response(status=403)

        methods = []
        runners.append(runner := web.ServerRunner(web.Server(refuse)))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        return f"127.0.0.1:{runner.addresses[0][1]}", methods

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.fixture
def tls(tmp_path):
    """A server's context, with a self-signed certificate for 127.0.0.1 that is also in `server.pem`."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    start, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, start - day, start + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem = serialization.Encoding.PEM
    (tmp_path / "server.pem").write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    return context


@every_client
@pytest.mark.parametrize(("variable", "scheme"), [("HTTP_PROXY", ""), ("all_proxy", "http://")])
async def test_proxy_variables(ask, listen, monkeypatch, variable, scheme):
    (server, direct), (proxy, proxied) = await listen(), await listen()
    monkeypatch.setenv(variable, scheme + proxy)
    with pytest.raises(FAILURES):
        await ask(f"http://{server}")
    assert proxied and not direct

    proxied.clear()
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with pytest.raises(FAILURES):
        await ask(f"http://{server}")
    assert direct and not proxied


def test_a_socks_proxy_is_named_as_the_cause(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://ada:hunter22@127.0.0.1:1080")
    with pytest.raises(ConfigError, match=r"^ALL_PROXY names a SOCKS proxy.*list 127.0.0.1 in NO_PROXY\.$"):
        proxy_for(urlsplit("https://127.0.0.1/v1"))


async def test_a_tunnel_that_the_proxy_refuses_has_sent_nothing(listen, monkeypatch):
    (server, _), (proxy, proxied) = await listen(), await listen()
    monkeypatch.setenv("HTTPS_PROXY", f"http://ada:hunter22@{proxy}")
    async with HttpClient(f"https://{server}", {}) as client:
        with pytest.raises(ToolError, match=rf"through the proxy {proxy} \(the proxy answered 403"):
            await client.send("POST", client.url)
    assert proxied == ["CONNECT"]


@every_client
async def test_a_certificate_failure_says_so(ask, listen, tls):
    server, methods = await listen(tls)
    with pytest.raises(FAILURES, match=r"TLS certificate was refused: self.signed certificate.*SSL_CERT_FILE"):
        await ask(f"https://{server}")
    assert not methods


async def test_the_advice_on_a_private_authority_works(listen, tls):
    server, methods = await listen(tls)
    program = f"import asyncio, sayso.research as r; asyncio.run(r.SearxngClient('https://{server}').search('q'))"
    env = {**os.environ, "SSL_CERT_FILE": "server.pem"}
    await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program], env=env, capture_output=True)
    assert methods == ["GET"]


async def test_https_to_a_plain_port_says_so(listen):
    server, _ = await listen()
    with pytest.raises(SourceError, match=r"TLS handshake failed.*speaks https"):
        await CLIENTS["mcp"](f"https://{server}")
