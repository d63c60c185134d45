"""Asks a model to greet Ada, through the command line, and prints the worklog: `python demo.py [MODEL]`.

It works on a copy of this folder, so each demo starts with an empty worklog and leaves nothing behind.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LOCAL_MODEL = "local:granite-350m"


def demo(model: str, folder: Path) -> str | None:
    """Runs the demo in the folder. Returns what went wrong, or None."""
    here, project = Path(__file__).parent, folder / "hello"
    project.mkdir()
    shutil.copy(here / "tools.py", project)
    toml = (here / "sayso.toml").read_text("utf-8").replace(f'"{LOCAL_MODEL}"', json.dumps(model))
    (project / "sayso.toml").write_text(toml, "utf-8")
    key = subprocess.check_output([sys.executable, "-m", "sayso", "secrets", "new-key"], text=True).strip()
    env = {**os.environ, "SAYSO_DATABASE_URL": "", "SAYSO_KEY": key}

    def sayso(*arguments: str, shown: bool = True) -> subprocess.CompletedProcess[bytes]:
        if shown:
            print(f"\n$ sayso {shlex.join(arguments)}", flush=True)
        command = [sys.executable, "-m", "sayso", *arguments]
        return subprocess.run(command, cwd=project, env=env, stdout=None if shown else subprocess.PIPE)

    sayso("tools", "list")
    if sayso("run", "greeter", "Use the hello tool to greet Ada").returncode:
        return "The run did not complete."
    (run,) = json.loads(sayso("log", "list", "--json", shown=False).stdout)
    sayso("log", "show", run["id"])
    if not any((call["tool"], call["content"]) == ("greetings.hello", "Hello, Ada!") for call in run["calls"]):
        return "The worklog has no call of hello that greets Ada."
    return "The worklog does not verify." if sayso("log", "verify").returncode else None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(demo(sys.argv[1] if len(sys.argv) > 1 else LOCAL_MODEL, Path(scratch)))
