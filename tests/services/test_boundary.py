"""Routes, pages and commands cannot reach the store or a decision except through the services.

An import contract keeps them from the repositories. This test keeps them from the methods of objects that they hold.
"""

import re
import subprocess
import sys
from pathlib import Path

import sayso

SOURCE = Path(sayso.__file__).parent
AROUND_THE_SERVICES = re.compile(
    r"runtime\.(a?(approve|reject|submit|resolve|cancel|resume|call|calls|runs|get_run|get_call|erase)|admin)\b"
    r"|project\.(a?resume|astream_resume)\b|Journal\."
    r"|store\.(a?read|a?write|snapshot|db|load|read_run|state|run|call|events|view|log)\b"
)
WITHOUT_A_PRINCIPAL = {
    "cli/check.py": "counts the project's tools",
    "cli/console.py": "opens an empty stand-in for a store that does not exist",
    "server/monitoring.py": "the health check",
    "server/webhook.py": "the webhook's sender",
}


def test_only_the_named_files_go_round_the_services():
    found = {
        file.relative_to(SOURCE).as_posix()
        for folder in ("cli", "server")
        for file in (SOURCE / folder).rglob("*.py")
        if AROUND_THE_SERVICES.search(file.read_text("utf-8"))
    }
    assert found == set(WITHOUT_A_PRINCIPAL)


def test_importing_a_command_declares_no_tool():
    check = (
        "import sys, sayso.cli.calls\n"
        "print(*{'docstring_parser', 'jsonschema_rs', 'pydantic.plugin._loader'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).split() == []


def test_the_services_import_no_extra_and_no_source():
    check = (
        "import importlib, pkgutil, sys, sayso.services as services\n"
        "for each in pkgutil.walk_packages(services.__path__, 'sayso.services.'): importlib.import_module(each.name)\n"
        "print(*{'starlette', 'jinja2', 'argon2', 'mcp', 'a2a', 'psycopg', 'sayso.sources.builtin'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).split() == []
