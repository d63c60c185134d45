"""Local models, and three wire formats against the real llama.cpp server."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from unittest.mock import AsyncMock

import huggingface_hub.constants
import pytest

from sayso.core.errors import ConfigError, ContextTooLong, ModelError
from sayso.core.messages import Request, ToolMessage, ToolSpec, UserMessage
from sayso.models import local, open_model
from sayso.models.endpoint import find_endpoint
from sayso.models.weights import choose_files, find_weights
from tests.models.provider import HI

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
NAME = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
HELLO, WEATHER = ToolSpec("hello", "Greet a person by name.", NAME), ToolSpec("weather", "Weather in a city.", CITY)
GREET = Request(messages=[UserMessage("Use the hello tool to greet Ada")], tools=[HELLO])
FILES = ["README.md", "mmproj-F16.gguf", "m-BF16.gguf", "m-F16.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf"]
SHARDS = ["big/m-Q6_K-00001-of-00002.gguf", "big/m-Q6_K-00002-of-00002.gguf"]
formats = pytest.mark.parametrize("prefix", ["openai-chat", "openai", "anthropic"])


def real(prefix, address, max_tokens=48):
    return open_model(f"{prefix}:m", base_url=address, options={"temperature": 0, "max_tokens": max_tokens})


@pytest.mark.slow
@formats
async def test_a_streamed_call_and_the_answer_after_it(llama_server, prefix):
    model = real(prefix, llama_server)
    request = Request(messages=[UserMessage("What is the weather in Oslo?")], tools=[WEATHER])
    reply = await model.reply(request, lambda text: None)
    (call,) = reply.calls
    assert (call.name, json.loads(call.arguments), reply.cut_off) == ("weather", {"city": "Oslo"}, None)
    answer = await model.reply(
        replace(request, messages=[*request.messages, reply, ToolMessage(call.id, "weather", "Snow, 17 degrees")])
    )
    assert "17" in answer.text and answer.usage.input_tokens > reply.usage.input_tokens > 0


@pytest.mark.slow
@formats
async def test_a_named_choice_and_none_though_the_server_ignores_them(llama_server, prefix):
    model, chunks = real(prefix, llama_server), []
    reply = await model.reply(replace(GREET, tool_choice="none"), chunks.append)
    assert not reply.calls and "tool_call" not in reply.text and reply.text == "".join(chunks) != ""
    reply = await model.reply(replace(GREET, tools=[HELLO, WEATHER], tool_choice=WEATHER))
    assert [call.name for call in reply.calls] == ["weather"]


@pytest.mark.slow
@formats
async def test_a_call_at_the_token_limit_is_cut_off(llama_server, prefix):
    assert (await real(prefix, llama_server, max_tokens=18).reply(GREET)).cut_off


@pytest.mark.slow
async def test_output(llama_server):
    model = open_model("local:granite-350m")
    endpoint = find_endpoint(model.name, model.vendor, llama_server, "", {}, direct=True)
    model.connect = AsyncMock(return_value=endpoint)  # the shared server, so that the model is not loaded twice
    request = Request(messages=[UserMessage("What is the capital of France?")], output=CITY)
    assert json.loads((await model.reply(request)).text) == {"city": "Paris"}


ASK = """
import asyncio, sys, urllib.error, urllib.request
from sayso.core.messages import Request, UserMessage
from sayso.models import open_model

model = open_model("local:" + sys.argv[1], options={"max_tokens": 3})
print(asyncio.run(model.reply(Request(messages=[UserMessage("Hi")]))).usage.output_tokens)
try:
    urllib.request.urlopen(asyncio.run(model.connect()).url("/chat/completions"), b"{}")
except urllib.error.HTTPError as error:
    print(error.code)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["granite-350m", "{XDG_CACHE_HOME}/sayso/models/granite-350m-q8_0.gguf"])
def test_a_process_is_quiet_locks_its_server_and_exits_cleanly(local_model_env, name):
    command = [sys.executable, "-c", ASK, name.format(**local_model_env)]
    done = subprocess.run(command, env=os.environ | local_model_env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "3\n401\n", "")


@pytest.mark.slow
async def test_a_damaged_file(tmp_path):
    (tmp_path / "bad.gguf").write_bytes(b"GGUF" + bytes(100))
    with pytest.raises(ModelError, match=r"cannot load .*bad\.gguf"):
        await open_model("local:bad.gguf").reply(HI)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("granit-350m", "Did you mean 'granite-350m'"),
        ("models/gone.gguf", "names no file"),
        ("notes.txt", "not a GGUF"),
    ],
)
def test_a_wrong_name(tmp_path, name, message):
    (tmp_path / "notes.txt").write_text("words")
    with pytest.raises(ConfigError, match=message):
        find_weights(name)


def test_the_old_demo_model_gives_the_new_name():
    with pytest.raises(ConfigError, match="Write local:granite-350m in its place"):
        open_model("local:smollm2-360m")


async def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigError, match=r"'local' extra.*pip install .*xllamacpp"):
        await open_model("local:any.gguf").reply(HI)


@pytest.mark.parametrize(
    ("files", "wanted", "chosen"),
    [
        (FILES, None, ["m-Q4_K_M.gguf"]),
        (FILES, "f16", ["m-F16.gguf"]),
        (FILES, "m-Q8_0.gguf", ["m-Q8_0.gguf"]),
        (FILES + SHARDS, "Q6_K", SHARDS),
        (["only.gguf"], None, ["only.gguf"]),
    ],
)
def test_choosing_from_a_repository(files, wanted, chosen):
    assert choose_files("a/b", files, wanted) == chosen


@pytest.mark.parametrize(
    ("files", "message"), [(["model.safetensors"], "no GGUF file"), (FILES[:4], "Choose one file")]
)
def test_a_repository_with_no_clear_choice(files, message):
    with pytest.raises(ConfigError, match=message):
        choose_files("a/b", files, None)


def test_offline_a_repository_comes_from_the_hubs_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    file = tmp_path / "models--acme--m" / "snapshots" / ("a" * 40) / "m-Q8_0.gguf"
    for path, text in ((file, "GGUF"), (tmp_path / "models--acme--m" / "refs" / "main", "a" * 40)):
        path.parent.mkdir(parents=True)
        path.write_text(text)
    assert find_weights("acme/m") == file
    with pytest.raises(ModelError, match="Cannot fetch the model acme/other"):
        find_weights("acme/other")


@pytest.mark.slow
@formats
async def test_a_prompt_that_is_too_long_gives_both_sizes(llama_server, prefix, on_text):
    with pytest.raises(ContextTooLong) as caught:
        await real(prefix, llama_server).reply(Request(messages=[UserMessage("word " * 40_000)]), on_text)
    assert 1000 < caught.value.limit < 40_000 < caught.value.used


@pytest.mark.slow
@formats
async def test_a_reply_that_fills_the_context_is_too_long(local_model_env, monkeypatch, prefix):
    monkeypatch.setenv("XDG_CACHE_HOME", local_model_env["XDG_CACHE_HOME"])
    monkeypatch.setattr(local, "DEMO_CONTEXT", 256)
    server = local.start_server("granite-350m")
    request = Request(messages=[UserMessage("cat " * 210 + "Count from 1 to 100.")])
    assert (await real(prefix, f"{server.address}/v1", max_tokens=2).reply(request)).cut_off
    for on_text in (None, lambda text: None):
        with pytest.raises(ContextTooLong, match="no room left") as caught:
            await real(prefix, f"{server.address}/v1").reply(request, on_text)
        assert caught.value.limit == 256
