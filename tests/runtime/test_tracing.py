"""Spans, as the real OpenTelemetry SDK exports them."""

import json
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from sayso import Agent, Rule, Runtime, tool
from sayso.core.errors import ModelError
from sayso.core.messages import Reply, ToolCall
from sayso.core.values import Usage
from sayso.models.reader import TOKEN_LIMIT
from sayso.sources import A2ASource, McpSource
from sayso.testing import call
from tests.kit import scripted
from tests.models.formats import Turn
from tests.models.provider import Status, serving
from tests.sources.servers import agent as clerk
from tests.sources.servers import shop as mcp_shop
from tests.sources.servers.loopback import Served

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
LOOK = call("get_order", order="private-order")


class Spans(InMemorySpanExporter):
    @property
    def all(self):
        return sorted(self.get_finished_spans(), key=lambda span: span.start_time)

    def named(self, name):
        return [span for span in self.all if span.name == name]

    @property
    def tree(self):
        """Each span's name after its parent's."""
        names = {span.context.span_id: span.name for span in self.all}
        return [(span.parent and names[span.parent.span_id], span.name) for span in self.all]

    @property
    def text(self):
        return "\n".join(span.to_json() for span in self.all)


@pytest.fixture
def spans(monkeypatch):
    """The provider can be set only once in a process, so it is patched in."""
    provider, exporter = TracerProvider(shutdown_on_exit=False), Spans()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    monkeypatch.delenv(CAPTURE, raising=False)
    return exporter


@pytest.fixture
def runtime():
    with Runtime("store.db") as opened:
        yield opened


def own_span(name):
    return trace.get_tracer("application").start_as_current_span(name)


def test_names_kinds_and_attributes(spans, runtime, shop):
    first = Reply(calls=(ToolCall("from-provider", LOOK.name, LOOK.arguments),), usage=Usage(10, 5, 4))
    agent = scripted(runtime, [shop], first, "Done", name="support")
    agent.model.name = "gemini:some-model"
    run = agent.run("Go", conversation="c")
    whole, asked, looked, answered = spans.all
    assert [(span.name, span.kind.name, span.status.status_code.name) for span in spans.all] == [
        ("invoke_agent support", "INTERNAL", "UNSET"),
        ("chat some-model", "CLIENT", "UNSET"),
        ("execute_tool local.get_order", "INTERNAL", "UNSET"),
        ("chat some-model", "CLIENT", "UNSET"),
    ]
    model = {"gen_ai.provider.name": "gcp.gemini", "gen_ai.request.model": "some-model"}
    model["gen_ai.conversation.id"] = whole.attributes["gen_ai.conversation.id"]
    about = {"gen_ai.agent.name": "support", "sayso.run.id": run.id}
    assert (
        whole.attributes == {"gen_ai.operation.name": "invoke_agent", "sayso.run.status": "completed"} | model | about
    )
    assert asked.attributes == model | {
        "gen_ai.operation.name": "chat",
        "gen_ai.response.finish_reasons": ("tool_call",),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 4,
    }
    assert looked.attributes == about | {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "local.get_order",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "from-provider",
        "sayso.call.id": run.calls[0].id,
        "sayso.call.status": "ok",
    }
    assert answered.attributes["gen_ai.response.finish_reasons"] == ("stop",)


async def test_the_model_that_answered_its_response_and_its_server(spans, runtime):
    async with serving("anthropic") as provider:
        provider.will(Status(401), Turn("Hello"))
        agent = Agent("anthropic:alias", base_url=provider.address, runtime=runtime)
        await agent.arun("Hi")
        await agent.arun("Hi")
    failed, answered = (dict(span.attributes) for span in spans.named("chat alias"))
    server = {"server.address": "127.0.0.1", "server.port": urlsplit(provider.address).port}
    assert server.items() <= failed.items()
    assert (server | {"gen_ai.response.model": "m", "gen_ai.response.id": "msg_1"}).items() <= answered.items()


@pytest.mark.parametrize("way", ["run", "stream", "arun"])
async def test_parents_hold_through_threads_and_sub_agents(spans, runtime, way):
    @tool(severity="read-only")
    def plain() -> str:
        """Runs on a thread of its own."""
        with own_span("query"):
            return "rows"

    inner = scripted(runtime, [plain], [call("plain"), call("plain")], "Found", name="inner")
    outer = scripted(runtime, [inner], call("inner", prompt="Look"), "Done", name="outer")
    with own_span("request"):
        ran = getattr(outer, way)("Go")
        await ran if way == "arun" else list(ran) if way == "stream" else None
    assert set(spans.tree) == {
        (None, "request"),
        ("request", "invoke_agent outer"),
        ("invoke_agent outer", "chat test"),
        ("invoke_agent outer", "execute_tool local.inner"),
        ("execute_tool local.inner", "invoke_agent inner"),
        ("invoke_agent inner", "chat test"),
        ("invoke_agent inner", "execute_tool local.plain"),
        ("execute_tool local.plain", "query"),
    }
    assert len({span.parent.span_id for span in spans.named("query")}) == 2


def test_a_queued_run_continues_the_trace_of_whoever_queued_it(spans, runtime):
    agent = scripted(runtime, [], "Done")
    with own_span("request"):
        queued = agent.start("Go")
    agent.resume(queued.id)
    assert spans.tree == [(None, "request"), ("request", "invoke_agent agent"), ("invoke_agent agent", "chat test")]


def test_waiting_is_no_error_and_one_call_keeps_its_id(spans, runtime, shop):
    agent = scripted(runtime, [shop], call("refund", order="A1", cents=5), "Done")
    run = agent.run("Go")
    runtime.approve(run.pending[0].id, by="dana")
    agent.resume(run.id)
    passes = [span.attributes for span in spans.named("execute_tool local.refund")]
    assert [(each["sayso.call.id"], each["sayso.call.status"]) for each in passes] == [
        (run.pending[0].id, status) for status in ("pending", "ok")
    ]
    assert all(span.status.is_ok for span in spans.all)


@tool(severity="read-only")
def broken() -> str:
    """Raises."""
    raise RuntimeError("private-cause")


def test_errors_have_a_type_and_no_text(spans, runtime, shop):
    calls = [call("broken"), call("refund", order="private", cents=1), call("private_name")]
    scripted(runtime, [shop, broken], calls, ModelError("private-refusal"), role="reader").run("private-prompt")
    assert {span.name: span.attributes["error.type"] for span in spans.all if not span.status.is_ok} == {
        "invoke_agent agent": "failed",
        "chat test": "ModelError",
        "execute_tool local.broken": "failed",
        "execute_tool local.refund": "denied",
        "execute_tool unknown": "invalid",
    }
    assert "private" not in spans.text


@pytest.mark.parametrize("setting", ["", "false", "0", "NO_CONTENT", "EVENT_ONLY"])
def test_no_content_unless_asked(spans, runtime, shop, monkeypatch, setting):
    monkeypatch.setenv(CAPTURE, setting)
    agent = scripted(runtime, [shop], LOOK, "private-answer", instructions="private-instructions")
    agent.run("private-prompt", user="private-user", conversation="private-key", subject={"name": "private"})
    assert len(spans.all) == 4
    assert "private" not in spans.text


@pytest.mark.parametrize("setting", ["true", "SPAN_ONLY"])
def test_content_in_the_conventions_form(spans, runtime, shop, monkeypatch, setting):
    monkeypatch.setenv(CAPTURE, setting)
    last = Reply("Do", cut_off=TOKEN_LIMIT)
    run = scripted(runtime, [shop, broken], LOOK, last, instructions="Help.").run("Go")
    runtime.call("broken")
    _, _, looked, answered, failed = (span.attributes for span in spans.all)
    sent, result, id = {"order": "private-order"}, '{"order":"private-order","cents":4000}', run.calls[0].id
    assert (json.loads(looked["gen_ai.tool.call.arguments"]), looked["gen_ai.tool.call.result"]) == (sent, result)
    assert "gen_ai.tool.call.result" not in failed
    assert json.loads(answered["gen_ai.system_instructions"]) == [{"type": "text", "content": "Help."}]
    assert json.loads(answered["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Go"}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": id, "name": "get_order", "arguments": sent}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": result}]},
    ]
    assert json.loads(answered["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Do"}], "finish_reason": "length"}
    ]
    used = {key for span in spans.all for key in span.attributes if key.startswith("gen_ai.")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


def test_no_secret_even_with_content(spans, runtime, shop, monkeypatch):
    @tool(severity="read-only")
    def leak() -> dict:
        """Returns the secret."""
        return {"key": "hunter2222"}

    monkeypatch.setenv(CAPTURE, "true")
    runtime.admin.set_secret("key", "hunter2222")
    calls = [call("leak"), call("get_order", order="hunter2222"), call("hunter2222")]
    scripted(runtime, [shop, leak], calls, "It is hunter2222", instructions="Use hunter2222").run("Try hunter2222")
    assert "[secret]" in spans.text
    assert "hunter2222" not in spans.text


def test_an_unsampled_run_works(spans, runtime, shop):
    trace.get_tracer_provider().sampler = ALWAYS_OFF
    assert scripted(runtime, [shop], LOOK, "Done").run("Go").output == "Done"
    assert spans.all == []


def traceparent(span):
    return f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}-{span.context.trace_flags:02x}"


def reading(source):
    return Runtime("store.db", tools=[source], rules=[Rule(source=source.name, operation="*", severity="read-only")])


def test_the_trace_reaches_an_mcp_server(spans, tmp_path):
    with reading(McpSource("shop", **mcp_shop.command(tmp_path))) as runtime:
        seen = [runtime.call("shop.trace").content for _ in range(2)]
    assert seen == [traceparent(span) for span in spans.named("execute_tool shop.trace")]


def test_the_trace_reaches_an_a2a_agent(spans, tmp_path):
    with Served(clerk.app(tmp_path)) as server, reading(A2ASource("clerk", url=server.url)) as runtime:
        assert runtime.call("clerk.ask", {"message": "greet"}).content == "Hello"
    [asked] = spans.named("execute_tool clerk.ask")
    [sent] = [headers["traceparent"] for method, _, headers in server.requests if method == "POST"]
    by_id = {span.context.span_id: span for span in spans.all}
    line = [by_id[int(sent.split("-")[2], 16)]]
    while line[-1].parent:  # the A2A SDK puts spans of its own between
        line.append(by_id[line[-1].parent.span_id])
    assert (traceparent(line[0]), line[-1]) == (sent, asked)


def test_importing_opentelemetry_alone_starts_no_spans():
    code = "import opentelemetry.trace; from sayso.runtime import tracing; print(tracing.in_use())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
