"""Whatever the request, the shortcut answers as the SDK's own server does."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso import Rule
from sayso.server.gateway import shortcut
from sayso.server.gateway.http import Gateway

VERSION, CAPABILITIES = (f"io.modelcontextprotocol/{name}" for name in ("protocolVersion", "clientCapabilities"))
REVISIONS = ["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]
CALLS = [("get_order", {"order": "é"}), ("get_order", {}), ("add_note", {"text": "a"}), ("pick_size", None), ("no", {})]
ODD = [None, True, 1.5, 2**70, "", "tools/list", "2026-07-28", [], {}, {"elicitation": {}}, {"elicitation": 1}]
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


def answer(client, request):
    headers = {name: str(value) for name, value in request["headers"].items()}
    response = client.post("/mcp/support", content=json.dumps(request["body"]), headers=headers)
    text = re.sub(r"call_[0-9a-f]+", "call", response.text)
    return response.status_code, json.loads(text) if text.startswith("{") else text


def test_a_request_with_any_one_change_gets_the_sdks_answer(live, token):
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
        quick = answer(client, request)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(shortcut, "plain_call", lambda *_: None)
            assert quick == answer(client, request)

    compare()


@pytest.mark.parametrize("version", REVISIONS)
def test_a_plain_call_takes_the_shortcut(live, token, version, monkeypatch):
    client, request = live.client(token), request_for(version, *CALLS[0])
    with monkeypatch.context() as patch:
        patch.setattr(shortcut, "plain_call", lambda *_: None)
        expected = answer(client, request)
    monkeypatch.setattr(Gateway, "request", None)  # which only the SDK's path uses
    assert answer(client, request) == expected
    assert expected[1]["result"]["structuredContent"]["order"] == "é"
