"""Routes, pages and commands cannot reach the store or a decision except through the services.

An import contract keeps them from the repositories. This test keeps them from the methods of objects that they hold.
"""

import ast
import importlib
import inspect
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


NEED_NO_PRINCIPAL = {
    "sessions": "how a principal comes about",
    "passwords.digest": "a hash",
    "confinement.known_models": "the models that a form offers",
    "rules.keys_of": "reads the rule that it is given",
    "verification.run_named_in": "reads the text that it is given",
    "tasks.was_answer": "takes a task that `tasks.get` has checked",
}


def service_functions_in(source):
    """Yields each function of the services that the source imports by name, or reaches through an imported module."""
    nodes, imported = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            assert not any(each.name.startswith("sayso.services") for each in node.names), "use `from ... import`"
        if isinstance(node, ast.ImportFrom) and node.module.startswith("sayso.services"):
            module = importlib.import_module(node.module)
            for each in node.names:
                value = getattr(module, each.name, None) or importlib.import_module(f"{node.module}.{each.name}")
                imported[each.asname or each.name] = value
    attributes = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name))
    reached = [
        getattr(module, node.attr, None)
        for node in attributes
        if inspect.ismodule(module := imported.get(node.value.id))
    ]
    yield from filter(inspect.isfunction, [*imported.values(), *reached])


def unchecked_helpers_in(source):
    found = set()
    for function in service_functions_in(source):
        module = function.__module__.removeprefix("sayso.services.")
        name = f"{module}.{function.__name__}"
        is_helper = function.__name__.startswith("_") or "For other services" in (function.__doc__ or "")
        has_principal = "principal" in inspect.signature(function).parameters
        if is_helper or not (has_principal or {module, name} & NEED_NO_PRINCIPAL.keys()):
            found.add(name)
    return found


def test_no_interface_calls_a_helper_that_checks_no_rights():
    files = (file for folder in ("cli", "server") for file in (SOURCE / folder).rglob("*.py"))
    assert {str(file): found for file in files if (found := unchecked_helpers_in(file.read_text("utf-8")))} == {}


def test_the_search_for_such_helpers_finds_them():
    source = (
        "from sayso.services import calls, cards, runs as service, waiting_calls\n"
        "from sayso.services.users import require_account\n"
        "calls.get, calls.find_unchecked, cards.card_of, cards._title, service.details_of, waiting_calls.read_all"
    )
    helpers = "calls.find_unchecked cards.card_of cards._title runs.details_of users.require_account"
    assert unchecked_helpers_in(source) == {*helpers.split(), "waiting_calls.read_all"}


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
