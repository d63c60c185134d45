"""The `sayso` command, in processes of its own."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.server.kit import eventually

SAYSO = str(Path(sys.executable).with_name("sayso"))


def sayso(folder, *words, stdin=""):
    return subprocess.run([SAYSO, *words], cwd=folder, input=stdin, capture_output=True, text=True)


@contextmanager
def sayso_serve(folder, *options, env=None):
    """A server that has said where it is. `said()` is all that it has printed."""
    log = folder.with_suffix(".log")
    with log.open("w") as file:
        command = [SAYSO, "serve", "--port", "0", *options]
        process = subprocess.Popen(command, cwd=folder, stdout=file, stderr=file, env=os.environ | (env or {}))
    try:
        eventually(lambda: "is serving" in log.read_text() or process.poll() is not None, 60)
        assert process.poll() is None, log.read_text()
        yield SimpleNamespace(url=re.search(r" at (\S+)", log.read_text())[1], process=process, said=log.read_text)
    finally:
        process.terminate()
        process.wait(40)
