"""A client's trace goes on through the gateway and through A2A."""

from sayso.testing import ScriptedModel, call
from tests.runtime.test_tracing import spans
from tests.server.gateway.kit import until

__all__ = ["spans"]

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = f"00-{TRACE}-00f067aa0ba902b7-01"


def post(live, token, path, method, params, headers):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"Accept": "application/json, text/event-stream", **headers}
    return live.client(token).post(path, json=request, headers=headers).json()["result"]


def traces(spans, start):
    return [f"{span.context.trace_id:032x}" for span in spans.all if span.name.startswith(start)]


def test_reads_and_writes_are_in_the_mcp_clients_trace(spans, live, token):
    for name, arguments in [("get_order", {"order": "private"}), ("add_note", {"text": "private"})]:
        params = {"name": name, "arguments": arguments, "_meta": {"traceparent": PARENT}}
        assert not post(live, token, "/mcp/support", "tools/call", params, {})["isError"]
    assert traces(spans, "execute_tool") == traces(spans, "tools/call") == [TRACE] * 2
    assert "private" not in spans.text


def test_a_refused_call_fails_its_span_and_an_odd_trace_context_is_ignored(spans, live, token):
    params = {"name": "absent", "_meta": {"traceparent": 7}}
    assert post(live, token, "/mcp/support", "tools/call", params, {})["isError"]
    [span] = [each for each in spans.all if each.name == "tools/call absent"]
    assert (span.parent, span.attributes["error.type"]) == (None, "tool_error")


async def test_a_queued_run_is_in_the_a2a_callers_trace(spans, live, token):
    live.project.agents["support"].model = ScriptedModel(call("get_order", order="A1"), "Done.")
    message = {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": "private"}]}
    post(
        live, token, "/a2a/support", "SendMessage", {"message": message}, {"A2A-Version": "1.0", "traceparent": PARENT}
    )
    assert await until(lambda: traces(spans, "execute_tool")) == [TRACE]
    assert "private" not in spans.text
