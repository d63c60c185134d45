"""`ollama:` against a real Ollama, which serves the demo model."""

import json
import os
import re
import shutil
import subprocess
import threading
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

import pytest

from sayso.core.errors import ContextTooLong
from sayso.core.messages import Request, ToolMessage, UserMessage
from sayso.models import open_model
from sayso.models.weights import DEMO, find_weights
from tests.models.test_local import CITY, WEATHER

pytestmark = pytest.mark.slow

# Ollama reads no Jinja, so this is the demo model's prompt format as a Go template.
TEMPLATE = """<|start_of_role|>system<|end_of_role|>You are a helpful assistant.
{{- if .Tools }} You have these tools:
<tools>{{ range .Tools }}
{{ json . }}{{ end }}
</tools>
To call one, write:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>{{ end }}<|end_of_text|>
{{ range .Messages }}<|start_of_role|>{{ if eq .Role "tool" }}user<|end_of_role|>
<tool_response>
{{ .Content }}
</tool_response>{{ else }}{{ .Role }}<|end_of_role|>{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ json .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}{{ end }}<|end_of_text|>
{{ end }}<|start_of_role|>assistant<|end_of_role|>"""


@pytest.fixture(scope="module")
def ollama(local_model_env, tmp_path_factory):
    """The address of a server with the model `demo`."""
    if not (program := shutil.which("ollama")):
        pytest.skip("ollama is not installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", local_model_env["XDG_CACHE_HOME"])
        weights = find_weights(DEMO)
    home = tmp_path_factory.mktemp("ollama")
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_HOST": "127.0.0.1:0", "OLLAMA_NO_CLOUD": "1"}
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([program, "serve"], env=env, text=True, errors="replace", **pipes) as server:
        listening = Future()
        log = threading.Thread(target=read_log, args=(server.stderr, listening))
        log.start()
        try:
            env["OLLAMA_HOST"] = listening.result(60)
            Path(home, "Modelfile").write_text(f'FROM {weights}\nTEMPLATE """{TEMPLATE}"""\n')
            subprocess.run([program, "create", "demo"], env=env, cwd=home, check=True, capture_output=True)
            yield env["OLLAMA_HOST"]
        finally:
            server.terminate()
            log.join()
    shutil.rmtree(home)


def read_log(lines, listening):
    for line in lines:
        if not listening.done() and (found := re.search(r"Listening on (\S+)", line)):
            listening.set_result(found[1])


def demo(address, **options):
    options = {"temperature": 0, "max_tokens": 48, "num_ctx": 1024, "num_thread": 1, **options}
    return open_model("ollama:demo", base_url=address, options=options)


async def test_a_call_and_the_answer_after_it(ollama, on_text):
    request = Request(
        messages=[UserMessage("Use the weather tool for Oslo, and tell me how warm it is.")], tools=[WEATHER]
    )
    reply = await demo(ollama).reply(request, on_text)
    (call,) = reply.calls
    assert (call.name, json.loads(call.arguments), reply.model) == ("weather", {"city": "Oslo"}, "demo")
    messages = [*request.messages, reply, ToolMessage(call.id, "weather", '{"city": "Oslo", "celsius": 17}')]
    answer = await demo(ollama).reply(replace(request, messages=messages), on_text)
    assert "17" in answer.text and answer.usage.input_tokens > reply.usage.input_tokens > 0


async def test_a_typed_answer(ollama):
    reply = await demo(ollama).reply(Request(messages=[UserMessage("What is the capital of France?")], output=CITY))
    assert json.loads(reply.text) == {"city": "Paris"}


async def test_the_token_limit(ollama):
    reply = await demo(ollama, max_tokens=2).reply(Request(messages=[UserMessage("Count to twenty.")]))
    assert (reply.cut_off, reply.usage.output_tokens) == ("the token limit was reached", 2)


@pytest.mark.parametrize("suffix", ["", "/v1"])
async def test_a_long_history_is_refused_and_not_cut_short(ollama, on_text, suffix):
    with pytest.raises(ContextTooLong):
        await demo(ollama + suffix).reply(Request(messages=[UserMessage("word " * 300)] * 5), on_text)


async def test_a_reply_that_fills_the_context_is_told_from_one_that_reaches_its_limit(ollama):
    request = Request(messages=[UserMessage("word " * 240 + "Count from one to a hundred, in words.")])
    with pytest.raises(ContextTooLong) as caught:
        await demo(ollama, num_ctx=300).reply(request)
    assert caught.value.limit < 400
    assert (await demo(ollama, num_ctx=300, max_tokens=2).reply(request)).cut_off
