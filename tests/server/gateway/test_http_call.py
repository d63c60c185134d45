"""The gateway reads `tools/call` itself, and accepts and refuses what the SDK's own server would."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso import Rule
from sayso.server.gateway import http_call
from tests.server.gateway.kit import ledger

VERSION, CAPABILITIES = (f"io.modelcontextprotocol/{name}" for name in ("protocolVersion", "clientCapabilities"))
REVISIONS = ["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]
CALLS = [("get_order", {"order": "é"}), ("get_order", {}), ("add_note", {"text": "a"}), ("pick_size", None), ("no", {})]
ODD = [
    None,
    "*/*",
    "application/json",
    True,
    1.5,
    2**70,
    "",
    "tools/list",
    "2026-07-28",
    [],
    {},
    {"elicitation": {}},
    {"elicitation": 1},
]
PLACES = [
    *(["body", key] for key in ("jsonrpc", "id", "method", "params", "result")),
    *(["body", "params", key] for key in ("name", "arguments", "_meta", "requestState", "task")),
    *(["body", "params", "_meta", key] for key in (VERSION, CAPABILITIES, "progressToken")),
    *(["headers", key] for key in ("accept", "content-type", "mcp-protocol-version", "mcp-method", "mcp-name")),
]


def request_for(version, name, arguments):
    params = {"name": name, "arguments": arguments, "_meta": {VERSION: version, CAPABILITIES: {}}}
    headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
    headers |= {"mcp-protocol-version": version, "mcp-method": "tools/call", "mcp-name": name}
    params = {key: value for key, value in params.items() if value is not None}
    return {"headers": headers, "body": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}}


def sdks_answer(client, request):
    """Returns the SDK's refusal of the request, or None if the SDK would pass it to a handler."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(http_call, "read_call", lambda *_: None)
        found = answer(client, request)
    return None if "not well formed" in str(found) else found


def answer(client, request):
    headers = {name: str(value) for name, value in request["headers"].items()}
    response = client.post("/mcp/support", content=json.dumps(request["body"]), headers=headers)
    text = re.sub(r"call_[0-9a-f]+", "call", response.text)
    return response.status_code, json.loads(text) if text.startswith("{") else text


def test_a_request_with_any_one_change_is_accepted_or_refused_as_by_the_sdk(live, token):
    client = live.client(token)
    live.project.runtime.admin.set_rule(Rule(source="shop", operation="add_note", repeats="allow"))

    @settings(max_examples=200)
    @given(*map(st.sampled_from, (REVISIONS[:1] * 3 + REVISIONS, CALLS, [None, *PLACES], [..., *ODD])))
    def compare(version, call, place, value):
        request = within = request_for(version, *call)
        if place:
            for key in place[:-1]:
                within = within[key]
            within.pop(place[-1], None)
            within.update({} if value is ... else {place[-1]: value})
        status, reply = answer(client, request)
        if refusal := sdks_answer(client, request):
            assert (status, reply) == refusal
        else:
            assert status == 200
            assert "result" in reply or "requestState" in reply["error"]["message"]

    compare()


@pytest.mark.parametrize("version", REVISIONS)
def test_the_sdks_server_cannot_call_a_tool_over_http(live, token, version):
    client, request = live.client(token), request_for(version, "add_note", {"text": "a"})
    assert sdks_answer(client, request) is None
    assert ledger(live.project) == []
    assert not answer(client, request)[1]["result"]["isError"]
    assert ledger(live.project) == ["note a"]


def test_a_request_with_no_version_header_is_accepted(live, token):
    request = request_for("2025-03-26", *CALLS[0])
    del request["headers"]["mcp-protocol-version"]
    assert answer(live.client(token), request)[1]["result"]["structuredContent"]["order"] == "é"
