"""A real Llama Stack 0.6.1, with no model, in an environment of its own."""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.node import cached, run_installer
from tests.sources.servers import shop
from tests.sources.servers.direct import Ledger
from tests.sources.servers.loopback import Served, unused_port

# Without the last two pins it takes newer packages and fails on import.
PACKAGES = ("llama-stack==0.6.1", "llama-stack-api==0.6.1", "mcp==1.30.0")
UNUSED = ("oci", "oracledb", "psycopg2-binary")  # over half of its size
PROVIDER = "model-context-protocol"


@dataclass
class Stack:
    url: str
    shop: Served
    ledger: Ledger

    def register(self, group, address):
        body = json.dumps({"toolgroup_id": group, "provider_id": PROVIDER, "mcp_endpoint": {"uri": address}}).encode()
        request = urllib.request.Request(f"{self.url}/v1/toolgroups", body, {"Content-Type": "application/json"})
        urllib.request.urlopen(request).close()


def newer_python():
    """Llama Stack needs 3.12. Left to itself, uv finds one on the PATH or downloads it."""
    if sys.version_info >= (3, 12):
        return sys.executable
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return next(iter(sorted(pyenv.glob("versions/3.12.*/bin/python"))), "3.12")


def environment():
    uv = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if not uv:
        pytest.skip("uv is not installed")

    def build(folder):
        (folder / "unused.txt").write_text("\n".join(UNUSED))
        run_installer(uv, "venv", "--no-project", "--python", newer_python(), "env", cwd=folder)
        run_installer(uv, "pip", "install", "--python", "env", "--excludes", "unused.txt", *PACKAGES, cwd=folder)

    return cached("llama-stack", (PACKAGES, UNUSED), build) / "env"


@contextmanager
def running(folder):
    """It has the shop as the tool group `mcp::shop` and as the connector `direct`."""
    program, port = environment() / "bin" / "llama", unused_port()
    with Served(shop.app(folder)) as upstream, (folder / "log").open("w") as log:
        group = {"toolgroup_id": "mcp::shop", "provider_id": PROVIDER, "mcp_endpoint": {"uri": f"{upstream.url}/mcp"}}
        config = {
            "version": 2,
            "distro_name": "tools",
            "apis": ["tool_runtime"],
            "providers": {
                "tool_runtime": [{"provider_id": PROVIDER, "provider_type": f"remote::{PROVIDER}", "config": {}}]
            },
            "registered_resources": {"tool_groups": [group]},
            "connectors": [{"connector_id": "direct", "url": f"{upstream.url}/mcp"}],
            "server": {"host": "127.0.0.1"},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        env = dict.fromkeys(["HOME", "LLAMA_STACK_CONFIG_DIR", "SQLITE_STORE_DIR"], str(folder))
        env |= {"PATH": os.environ["PATH"], "OTEL_SDK_DISABLED": "true", "DO_NOT_TRACK": "1"}
        command = [program, "stack", "run", "config.yaml", "--port", str(port)]
        with subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log) as process:
            try:
                wait_for(url := f"http://127.0.0.1:{port}", process, folder / "log")
                yield Stack(url, upstream, Ledger(folder))
            finally:
                process.kill()


def wait_for(url, process, log):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return urllib.request.urlopen(f"{url}/v1/health").close()
        except OSError:
            time.sleep(0.2)
    raise RuntimeError(f"Llama Stack did not start:\n{log.read_text()[-3000:]}")
