import pytest

from sayso.core.errors import ConfigError
from sayso.models import KEY_VARIABLES, PROVIDERS, open_model


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("antropic:m", "unknown provider 'antropic'.*Did you mean 'anthropic'"),
        ("gpt-6", "names no provider. Write PROVIDER:MODEL, with one of openai, "),
        ("openai:", "no model"),
    ],
)
def test_a_wrong_name(spec, message):
    with pytest.raises(ConfigError, match=message):
        open_model(spec)


def test_a_name_as_people_type_it():
    assert open_model(" Ollama: qwen3:8b ").name == "ollama:qwen3:8b"


def test_a_plugin_adds_a_provider(monkeypatch):
    monkeypatch.setitem(PROVIDERS, "acme", lambda model, **keywords: (model, keywords))
    assert open_model("acme:a:b", api_key="k") == (
        "a:b",
        {"base_url": None, "api_key": "k", "headers": None, "options": None},
    )


def test_key_variables():
    assert {"OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"} <= set(KEY_VARIABLES)


@pytest.mark.parametrize("options", [{"tools": []}, {"temperature": object()}, {"timeout": 0}, {"thinking": "on"}])
def test_wrong_options(options):
    with pytest.raises(ConfigError):
        open_model("anthropic:m", options=options)


@pytest.mark.parametrize(
    ("host", "address"),
    [
        ("", "http://127.0.0.1:11434/api"),
        ("0.0.0.0", "http://127.0.0.1:11434/api"),
        (":9000", "http://127.0.0.1:9000/api"),
        ("[::1]", "http://[::1]:11434/api"),
        ("box.example:9000/llm", "http://box.example:9000/llm/api"),
        ("https://box.example/v1/", "https://box.example/api"),
    ],
)
async def test_ollama_host_as_ollama_reads_it(monkeypatch, host, address):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert (await open_model("ollama:m").connect()).shown == address


def test_gemini_options_find_their_place():
    options = {"temperature": 0, "safety_settings": [], "generationConfig": {"seed": 1}}
    assert open_model("gemini:m", options=options).options == {
        "safetySettings": [],
        "generationConfig": {"seed": 1, "temperature": 0},
    }
