"""The bundled tools. The search clients meet mocks, never the real services."""

import pytest

from sayso import Agent, ConfigError, ToolError
from sayso.research import (
    BraveClient,
    Check,
    Hit,
    RegistryEntry,
    Researcher,
    SearxngClient,
    clients,
    registry_lookup,
    throttling,
    web_search,
)
from sayso.testing import call
from tests.kit import scripted, whole_log
from tests.research.kit import BAD, GOOD, HITS, answer, finding

QUERY = 'Müller & Söhne "fraud" #1+2 &format=html'


@pytest.fixture
def use(embedded):
    def run(tool, name, subject=None, **arguments):
        return embedded.call(name, arguments, agent=Agent(tools=[tool], runtime=embedded), subject=subject)

    return run


class Companies:
    def lookup(self, subject):
        if subject["name"] == "Down":
            raise ToolError("The registry is closed.")
        return RegistryEntry(f"registry://{subject['name']}", {"since": 1990} if subject["name"] == "Acme" else None)


@pytest.mark.parametrize(
    ("subject", "status", "content", "sources"),
    [
        ({"name": "Acme"}, "ok", {"found": True, "entry": {"since": 1990}}, ["registry://Acme"]),
        ({"name": "Nobody"}, "ok", {"found": False}, ["registry://Nobody"]),
        ({"name": "Down"}, "failed", "The registry is closed.", []),
        (None, "failed", "This run has no subject to look up.", []),
    ],
)
def test_not_found_is_a_result(use, subject, status, content, sources):
    made = use(registry_lookup(Companies()), "registry_lookup", subject)
    assert (made.status, made.content, made.sources) == (status, content, sources)


def test_the_model_cannot_choose_another_company(use):
    assert (
        use(registry_lookup(Companies()), "registry_lookup", {"name": "Nobody"}, subject_name="Acme").status
        == "invalid"
    )


def test_each_check_is_a_source_of_its_own(embedded):
    report = [Check("tax", "x:tax", "pass", "The checksum is right."), Check("list", "x:list", "pass")]
    findings = [finding(url, quote="checksum is right") for url in ("x:tax", "x:list")]
    found = Researcher(scripted(embedded, [], call("report_lookup"), answer(*findings))).assess("Vet it", report=report)
    assert [each.grounded for each in found.findings] == [True, False]


def test_any_client_serves_and_its_hits_are_untrusted_sources(use, embedded):
    class Plain:
        def search(self, query, limit=5):
            return [HITS[0], Hit(**HITS[1]), Hit("More", "https://more.example", "than was asked for")]

    made = use(web_search(Plain()), "web_search", query="Acme", limit=2)
    assert (made.content, made.sources) == (HITS, [GOOD, BAD])
    assert "web_search" in embedded.get_run(made.run_id).untrusted


@pytest.mark.parametrize("ending", ["", "/", "/search"])
async def test_searxng(service, ending):
    results = [{"url": "javascript:x"}, {"url": GOOD, "title": "A", "content": "a"}, {"url": BAD, "content": None}]
    service.reply = {
        "results": [*results, {"url": "https://third.example"}],
        "unresponsive_engines": [["x", "timeout"]],
    }
    hits = await SearxngClient(f"{service.url}/searx{ending}").search(QUERY, limit=2)
    assert hits == [Hit("A", GOOD, "a"), Hit("", BAD, "")]
    assert service.requests[0][:2] == ("/searx/search", {"q": QUERY, "format": "json"})


async def test_brave(service, monkeypatch):
    monkeypatch.setenv("BRAVE_API_KEY", "brave-key\n")
    service.reply = {
        "type": "search",
        "web": {"results": [{"url": GOOD, "title": "A &amp; B", "description": "It&#x27;s"}]},
    }
    assert await BraveClient(url=service.url).search(QUERY, limit=50) == [Hit("A & B", GOOD, "It's")]
    path, query, headers = service.requests[0]
    assert (path, query["q"], query["count"], headers["X-Subscription-Token"]) == (
        "/web/search",
        QUERY,
        "20",
        "brave-key",
    )


def limits(limit, remaining, reset):
    return {"X-RateLimit-Limit": limit, "X-RateLimit-Remaining": remaining, "X-RateLimit-Reset": reset}


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Retry-After": "Mon, 04 Jan 2027 10:00:00 GMT"},
        limits("1, 2000", "0, 9", "0, 86400"),
        limits("1, 0", "0, 0", "0, 86400"),
    ],
    ids=["no advice", "a date", "this second", "no monthly limit"],
)
async def test_braves_429_is_waited_out(service, monkeypatch, headers):
    monkeypatch.setattr(throttling, "SHORTEST_WAIT", 0.001)
    service.throttles, service.reply = [headers, headers], {"web": {"results": [{"url": GOOD}]}}
    assert await BraveClient("key", url=service.url).search("x") == [Hit("", GOOD, "")]
    assert len(service.requests) == 3


@pytest.mark.parametrize("headers", [limits("1, 2000", "1, 0", "1, 86400"), {"Retry-After": "86400"}])
async def test_a_quota_that_is_used_up_fails_at_once(service, headers):
    service.throttles = [headers]
    with pytest.raises(ToolError, match=r"429.*lasts another 86,400 s"):
        await BraveClient("key", url=service.url).search("x")


async def test_retries_end(service, monkeypatch):
    monkeypatch.setattr(throttling, "SHORTEST_WAIT", 0.01)
    monkeypatch.setattr(throttling, "MAX_WAIT", 0.05)
    service.status = 429
    with pytest.raises(ToolError, match="429"):
        await BraveClient("key", url=service.url).search("x")


async def test_no_hits(service):
    service.reply = {"type": "search", "results": [], "unresponsive_engines": []}
    assert await BraveClient("key", url=service.url).search("x") == await SearxngClient(service.url).search("x") == []


@pytest.mark.parametrize("client", [SearxngClient, lambda url: BraveClient("brave-key", url=url)])
@pytest.mark.parametrize(
    ("status", "reply", "message"),
    [
        (422, {}, "422"),
        (500, b"brave-key", "500"),
        (302, {}, "302"),
        (200, b"<html>", "no JSON object"),
        (200, {"error": "x"}, "no list of results"),
        (200, {"results": 1, "web": 1}, "no list of results"),
        (200, None, "did not answer"),
    ],
)
def test_a_failure_is_never_an_empty_result(use, service, monkeypatch, client, status, reply, message):
    monkeypatch.setattr(clients, "SECONDS", 20 if reply is not None else 0.2)
    service.status, service.reply = status, reply
    made = use(web_search(client(service.url)), "web_search", query="x")
    assert made.status == "failed" and message in made.content and "brave-key" not in made.content
    assert len(service.requests) <= 1


@pytest.mark.parametrize(
    ("status", "message"), [(403, "search.formats"), (200, "engines did not answer")], ids=["no json", "no engines"]
)
async def test_searxng_says_what_is_wrong(service, status, message):
    service.status, service.reply = status, {"results": [], "unresponsive_engines": [["x", "timeout"]]}
    with pytest.raises(ToolError, match=message):
        await SearxngClient(service.url).search("x")


def test_a_service_that_has_stopped(use, service):
    service.shutdown()
    service.server_close()
    assert "cannot connect" in use(web_search(SearxngClient(service.url)), "web_search", query="x").content


def test_braves_key_is_scrubbed(use, embedded, service):
    service.reply = {"web": {"results": [{"url": GOOD, "title": "brave-key"}]}}
    assert use(web_search(BraveClient("brave-key", url=service.url)), "web_search", query="x").status == "ok"
    assert "brave-key" not in whole_log(embedded)


def test_a_client_that_is_set_up_wrongly(monkeypatch):
    monkeypatch.delenv("BRAVE_API_KEY", raising=False)
    with pytest.raises(ConfigError, match="BRAVE_API_KEY"):
        BraveClient()
    with pytest.raises(ConfigError, match="https://host"):
        SearxngClient("localhost:8888")
