"""No test here can reach anything but its own server: names are looked up in a table, and dialling is rerouted."""

import asyncio
import gzip
import socket
from ipaddress import IPv4Address
from types import SimpleNamespace

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from sayso.core.errors import ToolError
from sayso.core.operation import Invocation
from sayso.core.values import Context
from sayso.sources import BuiltinSource
from sayso.sources.builtin import UrlSettings, download, read_url
from sayso.sources.builtin.addresses import AllowedHosts, is_public
from sayso.sources.builtin.page import readable

PUBLIC = "93.184.216.34"
NAMES = {
    "public.test": [PUBLIC],
    "wiki.test": ["10.0.0.5"],
    "both.test": [PUBLIC, "192.168.1.1"],
    "mapped.test": ["::ffff:169.254.169.254"],
    "localhost": ["127.0.0.1"],
    "0x7f.1": ["127.0.0.1"],
}
NOT_PUBLIC = [
    *["127.0.0.1", "0.0.0.0", "10.1.2.3", "172.31.0.1", "192.168.0.1", "169.254.169.254", "100.100.100.200"],
    *["192.0.0.192", "168.63.129.16", "198.18.0.1", "224.0.0.1", "240.0.0.1", "255.255.255.255"],
    *["::", "::1", "fe80::1", "fd00:ec2::254", "fec0::1", "ff02::1", "::ffff:127.0.0.1", "::127.0.0.1", "2001:db8::1"],
    *["64:ff9b::a00:1", "64:ff9b:1::1", "2002:7f00:1::", "2001::1"],
]
ODD = ["2130706433", "127.1", "0177.0.0.1", "0x7f.1", "127.0.0.1."]


async def serve(request):
    query = request.query
    if "to" in query:
        return web.Response(status=302, headers={"Location": query["to"], "Set-Cookie": "a=b"})
    match request.path:
        case "/loop":
            return web.Response(status=307, headers={"Location": "/loop"})
        case "/bomb":
            body = gzip.compress(b"0" * (20 << 20), 1)
            return web.Response(body=body, headers={"Content-Encoding": "gzip", "Content-Type": "text/plain"})
        case "/drip" | "/endless" | "/cut":
            response = web.StreamResponse(headers={"Content-Type": "text/plain"})
            await response.prepare(request)
            for _ in range(200):
                await response.write(b"0" * (65536 if request.path == "/endless" else 1))
                await asyncio.sleep(0.02 if request.path == "/drip" else 0)
            request.transport.close()
            return response
    body = bytes.fromhex(query["hex"]) if "hex" in query else f"hello{request.headers.get('Cookie', '')}".encode()
    return web.Response(
        body=body, status=int(query.get("status", 200)), headers={"Content-Type": query.get("type", "text/plain")}
    )


@pytest.fixture
async def net(monkeypatch):
    runner = web.AppRunner(web.Application(), handler_cancellation=True)
    runner.app.router.add_get("/{path:.*}", serve)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    loop, own, seen = asyncio.get_running_loop(), runner.addresses[0], SimpleNamespace(dialled=[], looked_up=[])
    connect, sock_connect = socket.socket.connect, loop.sock_connect

    async def look_up(host, port, **_):
        seen.looked_up.append(host)
        if host not in NAMES:
            raise socket.gaierror(socket.EAI_NONAME, "Name not known")
        families = [socket.AF_INET6 if ":" in address else socket.AF_INET for address in NAMES[host]]
        return [
            (f, socket.SOCK_STREAM, 6, "", (a, port, 0, 0)[: 4 if ":" in a else 2])
            for f, a in zip(families, NAMES[host], strict=True)
        ]

    async def dial(sock, address):
        seen.dialled.append(address[0])
        if sock.family != socket.AF_INET:
            raise ConnectionRefusedError
        await sock_connect(sock, own)

    def only_own(sock, address):
        assert address == own
        connect(sock, address)

    monkeypatch.setattr(loop, "getaddrinfo", look_up)
    monkeypatch.setattr(loop, "sock_connect", dial)
    monkeypatch.setattr(socket.socket, "connect", only_own)
    yield seen
    await runner.cleanup()


def read(url, **settings):
    return read_url(url, UrlSettings(**settings))


def test_the_address_check():
    assert [address for address in [*NOT_PUBLIC, *ODD, "", "fe80::1%eth0"] if is_public(address)] == []
    assert all(map(is_public, [PUBLIC, "172.32.0.1", "2606:2800:220:1::1", f"::ffff:{PUBLIC}", f"64:ff9b::{PUBLIC}"]))


@given(st.integers(0, 2**32 - 1).map(IPv4Address))
def test_an_ipv4_address_is_judged_the_same_inside_an_ipv6_one(address):
    assert is_public(str(address)) == is_public(f"::ffff:{address}") == is_public(f"64:ff9b::{address}")


async def test_a_public_page_is_looked_up_once_and_read_without_a_proxy(net, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://wiki.test")
    result = await read(" HTTP://Public.test/a ")
    assert (result.content, result.sources) == ("hello", ["http://public.test/a"])
    assert (net.looked_up, net.dialled) == (["public.test"], [PUBLIC])


async def test_a_redirect_gives_the_last_address_as_the_source_and_carries_no_cookie(net):
    result = await read("http://public.test/?to=/b")
    assert (result.content, result.sources) == ("hello", ["http://public.test/b"])


async def test_what_is_not_public_is_never_dialled_directly_or_by_redirect(net):
    for host in [*NOT_PUBLIC, *ODD, *(set(NAMES) - {"public.test"}), "\uff11\uff12\uff17\u30020\u30020\u30021"]:
        url = f"http://[{host}]/" if ":" in host else f"http://{host}/"
        for address, dialled in [(url, []), (f"http://public.test/?to={url}", [PUBLIC])]:
            net.dialled.clear()
            with pytest.raises(ToolError, match="not a public address"):
                await read(address)
            assert net.dialled == dialled


async def test_the_address_is_checked_again_when_the_socket_is_made(net, monkeypatch):
    monkeypatch.setattr(download, "_PublicResolver", download.aiohttp.ThreadedResolver)
    with pytest.raises(ToolError, match="not a public address"):
        await read("http://wiki.test/")
    assert net.dialled == []


async def test_an_allowed_host_is_read_and_allows_no_other(net):
    (operation,) = BuiltinSource("b", tools=["read_url"], allow_hosts=["Wiki.test:80"]).loaded
    call = Invocation({"url": "http://wiki.test/"}, Context(), {UrlSettings: UrlSettings()})
    assert (await operation.run(call)).content == "hello"
    for url in ("http://wiki.test:81/", "http://10.0.0.5/", "http://wiki.test/?to=http://localhost/"):
        with pytest.raises(ToolError, match="not a public address"):
            await read(url, allow_hosts="wiki.test:80")


def test_allowed_hosts_as_people_type_them():
    allowed = AllowedHosts("http://localhost:8000/,\n ::1 bücher.test. [fd00::1]:81")
    hosts = [("localhost", 8000), ("0::1", 1), ("xn--bcher-kva.test", 443), ("fd00::1", 81)]
    assert all(allowed.allows(*host) for host in hosts)
    assert not any(allowed.allows(*host) for host in [("localhost", 80), ("a.xn--bcher-kva.test", 443)])
    with pytest.raises(ValueError, match="is not a host"):
        UrlSettings(allow_hosts="wiki.test:port")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        *((url, "not a web address") for url in ("file:///a", "ftp://public.test", "public.test", "http://", "")),
        *((url, "not a web address") for url in ("http://[", "http://public.test:99999", "//public.test")),
        ("http://public.test/?to=file:///a", "not a web address"),
        ("http://public.test@wiki.test/", "user name"),
        ("http://public.test/" + "a" * 9000, "longer than"),
        ("http://absent.test/", "absent.test could not be read: Name not known"),
        (f"http://{'a' * 70}..test/", "could not be read|not a web address"),
        ("https://public.test/", "could not be read"),
        ("http://public.test/loop", "more than 5 times"),
        ("http://public.test/?status=404", "status 404"),
        ("http://public.test/?type=image/png", "image/png, which is not text"),
        ("http://public.test/?type=text/plain%3Bcharset=punycode", "unknown character set"),
        ("http://public.test/?type=text/plain%3Bcharset=zlib", "unknown character set"),
        ("http://public.test/bomb", "over the limit"),
        ("http://public.test/endless", "over the limit"),
        ("http://public.test/cut", "could not be read"),
    ],
    ids=lambda value: value[:50],
)
async def test_a_failure_says_why(net, url, message):
    with pytest.raises(ToolError, match=message):
        await read(url)


async def test_a_page_that_drips_runs_out_of_time(net):
    with pytest.raises(ToolError, match=r"within 0\.1 s"):
        await read("http://public.test/drip", seconds=0.1)


@pytest.mark.parametrize(
    ("kind", "body", "text"),
    [
        ("text/html", '<meta charset="shift_jis"><p>日本'.encode("shift_jis"), "日本"),
        ("text/html%3Bcharset=iso-8859-1", "<p>café 5€".encode("cp1252"), "café 5€"),
        ("application/json", '{"a": "<b>é"}'.encode("utf-8-sig"), '{"a": "<b>é"}'),
    ],
)
async def test_text_is_read_in_its_declared_character_set(net, kind, body, text):
    assert (await read(f"http://public.test/?type={kind}&hex={body.hex()}")).content == text


def test_html_becomes_readable_text():
    html = """<!doctype html><title>Shop</title><style>p {}</style><script>let a = "<p>no</p>"</script>
        <h2> Prices </h2><p>Tea &amp; <b>cake</b>s,
        see <a href="../more?a=1&amp;b=2"> more </a> or <a href="javascript:x()">this</a>.<!-- no --><![odd]>
        <ul><li>One<li><p>Two</ul><table><tr><th>A<th>B<tr><td>1</td> <td>2</table>
        <pre>a\n  b</pre><svg><g>no</g></svg>R&D"""
    assert readable(html, "https://shop.test/a/b") == (
        "Shop\n\n## Prices\n\nTea & cakes, see [more](https://shop.test/more?a=1&b=2) or this.\n\n"
        "- One\n\n- Two\n\nA | B\n1 | 2\n\na\n  b\n\nR&D"
    )


@pytest.mark.parametrize("piece", ["<a ", "<div>", "<!--", "</", "<![", "<a b='", "&#9", "9", "<a href=b>c"])
def test_broken_html_of_any_size_ends_and_keeps_what_came_before(piece):
    text = readable("<p>before</p>&#" + piece * 20_000, "https://shop.test/" + "a" * 5000 + "/")
    assert text.startswith("before")
    assert len(text) < 2_000_000
