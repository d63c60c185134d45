"""The official conformance suite's server scenarios, against the gateway in front of a server with their tools."""

import json
import re
import subprocess
from contextlib import contextmanager

import pytest

from sayso import load
from sayso.core.operation import Operation
from sayso.server.app import create_app
from tests import node
from tests.server.accounts import Accounts
from tests.server.gateway import upstream
from tests.sources.servers.loopback import Served

PROJECT = """
[sources.up]
kind = "mcp"
url = "{url}/mcp"

[agents.suite]
tools = ["up.*"]

[[rules]]
source = "up"
operation = "*"
severity = "read-only"
"""
BOTH = """
tools-list tools-call-simple-text tools-call-image tools-call-audio tools-call-embedded-resource
tools-call-mixed-content tools-call-error tools-call-with-progress json-schema-2020-12 dns-rebinding-protection
"""
PASSED = {
    "2025-11-25": f"{BOTH} server-initialize ping",
    "2026-07-28": f"""{BOTH} http-header-validation http-custom-header-server-validation server-sse-multiple-streams
        input-required-result-request-state input-required-result-multi-round input-required-result-result-type
        input-required-result-missing-input-response input-required-result-tampered-state
        input-required-result-unsupported-methods input-required-result-validate-input""",
}
PASSED_BUT_FOR = {
    "caching": "prompts-list|resources-",
    "server-stateless": "undeclared-capability|missing-capability",  # those need a tool that asks for sampling
}
OUT_OF_SCOPE = {
    "only tools are served": "resources-|prompts-|completion-|logging-|sep-2164-|sep-2640-|tasks-|.*non-tool-request",
    "a tool cannot use the client's model or files": ".*(sampling|list-roots|capability-check)",
    "text that no shield has seen is not passed on": "tools-call-with-logging",
    "there are no sessions over HTTP": "server-(session|sse)-|elicitation-|tools-call-elicitation",
    "questions come one by one, under the gateway's own key": ".*(basic-elicitation|extra-params|multiple-input)",
}


@contextmanager
def gateway_before_fixtures(folder):
    """The suite can neither send a token nor be told of the prefix `up__`, so the test sees to both."""
    with Served(upstream.app()) as fixtures, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Operation, "wire_name", property(lambda operation: operation.name))
        (folder / "sayso.toml").write_text(PROJECT.format(url=fixtures.url))
        with load(folder) as project:
            app = create_app(project)
            token = Accounts(project).create_token("suite", agent="suite", by="test")[1]

            async def with_token(scope, receive, send):
                headers = [*scope.get("headers", ()), (b"authorization", f"Bearer {token}".encode())]
                await app(scope | {"headers": headers}, receive, send)

            with Served(with_token) as gateway:
                yield f"{gateway.url}/mcp/suite", project.runtime


def checks(url, version, folder):
    """Each scenario's checks."""
    options = ["--url", url, "--suite", "all", "--spec-version", version, "--timeout", "15000", "-o", folder]
    subprocess.run([*node.conformance(), "server", *options], capture_output=True, timeout=200)
    named = re.compile(r"(?:server-)(.+?)-\d{4}-\d\d-\d\dT.*")
    return {named.fullmatch(file.parent.name)[1]: json.loads(file.read_text()) for file in folder.glob("*/checks.json")}


@pytest.mark.slow
@pytest.mark.parametrize("version", PASSED)
def test_the_scenarios_that_concern_tools_pass_and_the_others_are_accounted_for(tmp_path, version):
    with gateway_before_fixtures(tmp_path) as (url, runtime):
        found = checks(url, version, tmp_path / "results")
        called = {call.tool for call in runtime.calls(status="ok", limit=1000)}
    faults = {name: [c for c in found[name] if c["status"] in ("FAILURE", "WARNING")] for name in found}
    assert {name: faults.pop(name) for name in PASSED[version].split()} == {n: [] for n in PASSED[version].split()}
    for name in PASSED_BUT_FOR.keys() & faults.keys():
        assert [check for check in faults.pop(name) if not re.search(PASSED_BUT_FOR[name], check["id"])] == []
    assert [name for name in faults if not any(re.match(pattern, name) for pattern in OUT_OF_SCOPE.values())] == []
    assert {"up.test_simple_text", "up.test_image_content"} <= called  # the suite takes an error's text for an answer
