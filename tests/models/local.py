"""The real llama.cpp server with the demo model. To use it elsewhere, import the fixtures into a conftest.py."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from sayso.models.local import start_server

CACHE = Path(__file__).parents[2] / ".cache"


@pytest.fixture(scope="session")
def local_model_env():
    """Variables under which a process finds `local:granite-350m` in its cache."""
    env = {**os.environ, "XDG_CACHE_HOME": str(CACHE)}
    script = "from sayso.models.weights import DEMO, find_weights; import xllamacpp; find_weights(DEMO)"
    fetch = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    if fetch.returncode:
        pytest.skip(f"the local model cannot be had: {fetch.stderr.strip().splitlines()[-1]}")
    return {"XDG_CACHE_HOME": str(CACHE)}


@pytest.fixture(scope="session")
def llama_server(local_model_env):
    """Such as `http://127.0.0.1:PORT/v1`: a `base_url` for `openai-chat:`, `openai:` and `anthropic:`, with no key."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(CACHE))
        server = start_server("granite-350m")
    yield f"{server.address}/v1"
    del server
