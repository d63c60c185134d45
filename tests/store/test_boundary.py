"""Only `store/` writes SQL or touches a connection. The import contracts hold the rest of that boundary."""

import ast
import re
from pathlib import Path

import grimp

import sayso

SOURCE = Path(sayso.__file__).parent
SQL = re.compile(r"\b(SELECT .+ FROM|INSERT INTO|UPDATE \w+ SET|DELETE FROM|CREATE (\w+ )?TABLE)\b", re.DOTALL)
OTHER_DATABASES = {
    "agent/search.py": "an index of tools, in memory",
    "workers/worker.py": "the settings of Procrastinate's own connections",
}


def breaches(source):
    """Yields the line of each use of a store's `db`, each statement that is executed, and each text of SQL."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(attr="db") | ast.Attribute(attr="execute" | "executemany" | "prefetch" | "assume"):
                yield node.lineno
            case ast.Constant(value=str(text)) if SQL.search(text):
                yield node.lineno


def test_no_file_outside_the_store_reaches_the_database():
    files = {file.relative_to(SOURCE).as_posix(): file for file in SOURCE.rglob("*.py")}
    found = {
        name: list(breaches(file.read_text("utf-8"))) for name, file in files.items() if not name.startswith("store/")
    }
    assert {name: lines for name, lines in found.items() if lines and name not in OTHER_DATABASES} == {}
    assert all(found[name] for name in OTHER_DATABASES)


def test_each_kind_of_breach_is_found():
    source = "store.db.read(f)\ntx.execute(query)\nquery = 'DELETE FROM runs'\nstore.read(users.list_all)"
    assert sorted(breaches(source)) == [1, 2, 3]


def test_no_module_of_the_store_imports_itself_by_way_of_others():
    """The contract of layers does not look inside a layer, such as `repositories`. Imports for types count too."""
    graph = grimp.build_graph("sayso", cache_dir=None)
    modules = graph.find_descendants("sayso.store")
    circles = [
        (module, imported)
        for module in modules
        for imported in graph.find_modules_directly_imported_by(module) & modules
        if graph.chain_exists(imported, module)
    ]
    assert circles == []
