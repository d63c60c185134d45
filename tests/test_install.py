"""Sayso installed as users install it, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.cli.model_server import ModelServer, call
from tests.cli.terminal import spawn
from tests.kit import ROOT

pytestmark = pytest.mark.slow
UV = [str(Path(sys.executable).with_name("uv"))]
fetch = build_opener(ProxyHandler({})).open


def from_a_wheel():
    spawn("build", ROOT, "--out-dir", "dist", "--python", sys.executable, command=UV).ok()
    return next(Path("dist").glob("*.whl")).resolve().as_uri()


def from_git():
    listed = spawn("-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard", command=["git"]).ok().out
    for name in (name for name in listed.splitlines() if (ROOT / name).is_file()):
        Path("clone", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, Path("clone", name))
    git = ["git", "-C", "clone", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "--message", "Copy"]):
        spawn(*words, command=git).ok()
    return f"git+{Path('clone').resolve().as_uri()}"


@pytest.mark.parametrize(("source", "has_pip"), [(from_a_wheel, True), (from_git, False)])
def test_a_new_project_runs_and_is_served(source, has_pip, tmp_path, monkeypatch):
    address, sayso = source(), [tmp_path / "env" / "bin" / "sayso"]
    install = [*UV, "pip", "install", "--python", tmp_path / "env", "--constraints", ROOT / "requirements.txt"]
    spawn("venv", "env", "--python", sys.executable, command=UV).ok()
    spawn(f"sayso @ {address}", *(["pip"] if has_pip else []), command=install).ok()
    spawn("new", "project", "shop", command=sayso).ok()
    monkeypatch.chdir("shop")
    spawn("new", "tool", "hello", command=sayso).ok()
    with Path("sayso.toml").open("a") as file:
        file.write('\n[agents.greeter]\nmodel = "openai-chat:test"\ntools = ["hello.*"]\n')
    with ModelServer(call("hello", name="Ada"), "Done.") as model:
        run = spawn("run", "greeter", "Greet Ada", "--json", command=sayso, env=model.env).ok().json
    assert (run["output"], run["calls"][0]["content"]) == ("Done.", "Hello, Ada!")
    spawn("log", "verify", command=sayso).ok()
    refusal = spawn("serve", command=sayso)
    refusal.refused(2, "'server' extra", "-m pip install" if has_pip else "uv pip install")

    pins = str(ROOT / "requirements.txt")
    path = f"{Path(UV[0]).parent}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path, "PIP_CONSTRAINT": pins, "UV_CONSTRAINT": pins}
    spawn(refusal.err.rpartition("run: ")[2], command=["sh", "-c"], env=env).ok()
    command = [*sayso, "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            link = next(found for line in server.stdout if (found := re.search(r"(http://[\d.:]+)/\S+", line)))
            page = fetch(link[0]).read().decode()
            assert 'type="password"' in page
            assert b"{" in fetch(link[1] + re.search(r'href="([^"]+\.css[^"]*)"', page)[1]).read()
        finally:
            server.terminate()
