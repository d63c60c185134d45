"""The command that installs one of Sayso's optional extras.

Sayso is on no package index, so a command must never ask an installer for it by name: that would fail, or install a
stranger's package. The command names the extra's own requirements instead. That works whether Sayso came from a clone,
a wheel or git, and it leaves the installed version of Sayso alone.
"""

import re
import shlex
import sys
from importlib import metadata
from importlib.util import find_spec


def requirements_of(extra: str) -> list[str]:
    """Returns the extra's requirements from the installed package's metadata, or [] if Sayso is not installed."""
    try:
        lines = metadata.requires("sayso") or []
    except metadata.PackageNotFoundError:
        return []
    marker = re.compile(rf"""\bextra == ['"]{re.escape(extra)}['"]""")
    return [line.partition(";")[0].strip() for line in lines if marker.search(line)]


def install_advice(extra: str) -> str:
    """Returns a sentence that ends with the command that adds the extra to the Python that is running."""
    if find_spec("pip"):
        install = [sys.executable, "-m", "pip", "install"]
    else:  # uv makes environments without pip
        install = ["uv", "pip", "install", "--python", sys.executable]
    if requirements := requirements_of(extra):
        return f"To install it, run: {shlex.join(install + requirements)}"
    return f"To install it, run this in Sayso's source folder: {shlex.join([*install, f'.[{extra}]'])}"
