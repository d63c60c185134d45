"""Exact versions of npm packages, installed once under `.cache/`."""

import fcntl
import shutil
import subprocess
from pathlib import Path

import pytest

CACHE = Path(__file__).parent.parent / ".cache"

REFERENCE_SERVERS = (
    "@modelcontextprotocol/server-filesystem@2026.8.31",
    "@modelcontextprotocol/server-everything@2026.8.31",
)
CONFORMANCE = ("@modelcontextprotocol/conformance@0.2.0-alpha.12", "node@22.24.0")  # it crashes on Node 20


def cached(name, recipe, build):
    """The folder `.cache/NAME`, filled by `build(folder)` unless it was made by this recipe. Other processes wait."""
    CACHE.mkdir(exist_ok=True)
    folder = CACHE / name
    stamp = folder / ".recipe"
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != repr(recipe):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            stamp.write_text(repr(recipe))
    return folder


def run_installer(*command, **options):
    """Runs it, and skips the test if it fails, as it does with no network."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        pytest.skip(f"{Path(command[0]).name} could not install what this test needs: {done.stderr[-500:]}")


def install(name, packages):
    """The folder that has `node_modules` with these packages, each given as NAME@VERSION."""
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    flags = ("--no-package-lock", "--no-audit", "--no-fund", "--no-update-notifier")
    return cached(name, packages, lambda folder: run_installer("npm", "install", "--prefix", folder, *flags, *packages))


def reference_servers():
    """The folder in which `npx mcp-server-filesystem` and `npx mcp-server-everything` work."""
    return install("mcp-servers", REFERENCE_SERVERS)


def conformance():
    """The command that runs the MCP conformance suite."""
    programs = install("mcp-conformance", CONFORMANCE) / "node_modules" / ".bin"
    return [str(programs / "node"), str(programs / "conformance")]
