"""Models that run in this process, on llama.cpp's own server."""

import atexit
import secrets
import threading
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from sayso.core.errors import ConfigError, ModelError, extra
from sayso.core.json import JsonObject, dumps
from sayso.core.messages import Request
from sayso.core.threads import call_any
from sayso.models.chat import Chat
from sayso.models.endpoint import Endpoint, find_endpoint
from sayso.models.fallbacks import LLAMA_CPP_FALLBACKS, Fallback, Fallbacks
from sayso.models.weights import DEMO, find_weights, refuse_old_demo

DEMO_CONTEXT = 16_384
"""The demo model's context in tokens. It supports twice as many, but memory (29 KB a token) is claimed at the start."""

_lock = threading.Lock()
_servers: dict[str, "LocalServer"] = {}
atexit.register(_servers.clear)  # llama.cpp's threads must stop before the interpreter shuts down


@dataclass(frozen=True)
class LocalServer:
    """A running llama.cpp server. It listens on loopback, and the key keeps other users and web pages out."""

    address: str
    key: str = field(repr=False)
    handle: Any = field(repr=False)


def start_server(model: str, key: str = "") -> LocalServer:
    """Start a server, which stops when nothing refers to it. May download the model, and blocks until it is ready."""
    with extra("local"):
        try:
            xllamacpp = import_module("xllamacpp")
        except ModuleNotFoundError:
            raise
        except ImportError as error:
            raise ModelError(f"llama.cpp needs a system library, such as Debian's libgomp1: {error}") from None
    weights = find_weights(model)
    settings = _settings(xllamacpp.CommonParams(), weights, key)
    if model == DEMO:
        settings.n_ctx = DEMO_CONTEXT
    try:
        handle = xllamacpp.Server(settings)
    except RuntimeError:
        raise ModelError(f"llama.cpp cannot load {weights}. It may be damaged, or too large for memory.") from None
    return LocalServer(handle.listening_address, key, handle)


def _shared_server(model: str) -> LocalServer:
    with _lock:
        if model not in _servers:
            _servers[model] = start_server(model, secrets.token_urlsafe())
        return _servers[model]


def _settings(settings: Any, weights: Path, key: str) -> Any:
    import psutil

    settings.model.path = str(weights)
    settings.hostnames, settings.port, settings.api_keys = ["127.0.0.1"], 0, [key] if key else []
    settings.ui = settings.endpoint_slots = settings.warmup = False
    settings.verbosity = -1
    settings.cache_ram_mib = 512  # of earlier prompts; the default is 8 GiB
    # llama.cpp's threads spin while they wait for each other, so one too many is far slower than one too few.
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    threads = max(min(allowed - 1, psutil.cpu_count(logical=False) or allowed), 1)
    settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = threads
    return settings


class Local(Chat):
    """`local:granite-350m`, `local:FILE.gguf`, or `local:OWNER/REPOSITORY[:QUANTIZATION]`."""

    prefix = "local"
    max_tools = None
    fallbacks = LLAMA_CPP_FALLBACKS | {Fallback.NO_IMAGES}

    def __init__(self, model: str, **keywords: Any) -> None:
        super().__init__(model, **keywords)
        refuse_old_demo(model)
        if self._base_url:
            raise ConfigError(
                f"{self.name} runs in this process and takes no base_url. For a server, use openai-chat:."
            )
        if model == DEMO:  # a model this small wanders when it samples, and may never stop
            self.options = {"temperature": 0, "max_tokens": 512, **self.options}

    def body(self, request: Request, stream: bool, fallbacks: Fallbacks) -> JsonObject:
        if request.output is not None:  # llama.cpp enforces the schema without showing it, and the model then rambles
            wanted = f"Answer with JSON that fits this schema: {dumps(request.output)}"
            request = replace(request, instructions=f"{request.instructions}\n\n{wanted}".lstrip())
        return super().body(request, stream, fallbacks)

    async def connect(self) -> Endpoint:
        server = await call_any(partial(_shared_server, self.model), "local model")
        return find_endpoint(self.name, self.vendor, f"{server.address}/v1", server.key, {}, direct=True)
