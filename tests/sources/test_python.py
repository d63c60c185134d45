import importlib
import os
import sys
from textwrap import dedent

import pytest

from sayso.core.errors import ConfigError
from sayso.core.operation import Invocation, Source
from sayso.core.protected import protected
from sayso.core.values import Context
from sayso.sources import PythonSource, importing

HEAD = "from sayso.tools import Tool, tool\n"


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    """Each test starts as a fresh process would, with no project imported."""
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    before = set(importing._claims)
    yield
    tops = set(importing._claims) - before
    for names in (sys.modules, importing._claims, importing._sources):
        for name in [name for name in names if name.partition(".")[0] in tops]:
            del names[name]


def project(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text), encoding="utf-8")
    return folder


def answering(expression, imports="", inside="pass"):
    return (
        f'{HEAD}{imports}\n@tool(severity="read-only")\ndef who():\n    "Who."\n    {inside}\n    return {expression}\n'
    )


async def answer(source):
    return await source.loaded[0].run(Invocation({}, Context()))


EVERY_KIND = '''
    import abc
    from sayso.tools import Tool, tool

    @tool(severity="read-only")
    def find(order: str):
        """Find."""
    alias = find

    class Base(Tool, severity="destructive"):
        pass

    class Abstract(Base, abc.ABC):
        """Abstract."""
        @abc.abstractmethod
        def run(self): ...

    class Refund(Base):
        """Refund."""
        def run(self): ...

    class Credit(Base):
        """Credit."""
        def __init__(self, bank): ...
        def run(self): ...
    credit = Credit("bank")

    class Shop:
        @tool(severity="read-only", untrusted=True)
        def stock(self):
            """Stock."""
        @property
        def trap(self):
            raise RuntimeError
    shop = Shop()
    stock = shop.stock

    made = Tool.from_schema("made", "Made.", {"type": "object"}, lambda **_: 1, severity="read-only")

    def plain(text: str):
        """Plain."""
    renamed = plain

    def unnamed(): ...
'''


async def test_it_finds_every_kind_of_tool_once(tmp_path):
    project(tmp_path, {"tools.py": EVERY_KIND})
    source = PythonSource("shop", module="tools.py", functions=["plain", "plain", "renamed", "find"])
    assert isinstance(source, Source)
    assert await source.operations(str) is source.loaded
    assert [(operation.full_name, operation.severity) for operation in source.loaded] == [
        ("shop.find", "read-only"),
        ("shop.refund", "destructive"),
        ("shop.credit", "destructive"),
        ("shop.stock", "read-only"),
        ("shop.made", "read-only"),
        ("shop.plain", None),
        ("shop.renamed", None),
    ]


@pytest.mark.parametrize(("untrusted", "marked"), [(None, 1), (False, 1), (True, 5)])
def test_a_source_can_mark_tools_untrusted_but_never_trusted(tmp_path, untrusted, marked):
    project(tmp_path, {"tools.py": EVERY_KIND})
    assert sum(op.untrusted for op in PythonSource("shop", module="tools.py", untrusted=untrusted).loaded) == marked


def test_a_class_imported_only_to_be_extended_is_no_tool(tmp_path):
    base = HEAD + 'class Pay(Tool, severity="destructive"):\n    "Pay."\n    def run(self): ...\n'
    project(tmp_path, {"base.py": base, "tools.py": 'from base import Pay\nclass Tip(Pay):\n    "Tip."\n'})
    assert [operation.name for operation in PythonSource("shop", module="tools.py").loaded] == ["tip"]


@pytest.mark.parametrize(
    ("module", "file", "imports"),
    [
        ("tools.py", "tools.py", "from near import NAME"),
        ("tools", "tools.py", "from near import NAME"),
        ("./my-tools.v2.py", "my-tools.v2.py", "from near import NAME"),
        ("calendar.py", "calendar.py", "import calendar; calendar.isleap; from near import NAME"),
        ("pydantic.py", "pydantic.py", "from pydantic import BaseModel; from near import NAME"),
        ("pkg/shop.py", "pkg/shop.py", "from .inner import NAME"),
        ("pkg\\shop.py", "pkg/shop.py", "from pkg.inner import NAME"),
        ("pkg.shop", "pkg/shop.py", "import pkg.inner; NAME = pkg.inner.NAME"),
        ("pkg", "pkg/__init__.py", "from . import inner; NAME = inner.NAME"),
        ("pkg/", "pkg/__init__.py", "from .inner import NAME"),
        ("loose/shop.py", "loose/shop.py", "from beside import NAME; import near"),
        ("loose.shop", "loose/shop.py", "from loose.beside import NAME"),
    ],
)
async def test_two_projects_with_the_same_file_names_stay_apart(tmp_path, module, file, imports):
    sources = []
    for name in ("one", "two"):
        siblings = dict.fromkeys(["near.py", "pkg/inner.py", "loose/beside.py"], f"NAME = {name!r}")
        folder = project(tmp_path / name, {"pkg/__init__.py": "", **siblings, file: answering("NAME", imports)})
        sources.append(PythonSource("shop", module=module, folder=folder))
    assert [await answer(source) for source in sources] == ["one", "two"]


async def test_an_import_inside_a_tool_reaches_its_own_project(tmp_path):
    files = {"tools.py": answering("late.NAME", inside="import late")}
    folders = [project(tmp_path / name, {**files, "late.py": f"NAME = {name!r}"}) for name in ("one", "two")]
    one, two = (PythonSource("shop", module="tools.py", folder=folder) for folder in folders)
    assert (await answer(two), await answer(one)) == ("two", "one")


def test_a_missing_module_is_not_taken_from_another_project(tmp_path):
    PythonSource("shop", module="tools", folder=project(tmp_path / "one", {"tools.py": answering("1")}))
    with pytest.raises(ConfigError, match="No module named 'tools'"):
        PythonSource("shop", module="tools", folder=tmp_path / "two")


@pytest.mark.parametrize("application_first", [True, False])
async def test_the_application_and_the_tools_share_a_module(tmp_path, application_first):
    project(tmp_path, {"ledger.py": "ROWS = []", "tools.py": answering("ledger.ROWS", "import ledger")})
    sys.path.insert(0, str(tmp_path))
    if application_first:
        importlib.import_module("ledger")
    source = PythonSource("shop", module="tools.py")
    importlib.import_module("ledger").ROWS.append("paid")
    assert await answer(source) == ["paid"]


@pytest.mark.parametrize("edited", ["tools.py", "lib/near.py"])
async def test_an_edit_of_the_same_size_in_the_same_second_is_seen(tmp_path, edited):
    project(tmp_path, {"tools.py": answering("111 + near.N", "from lib import near"), "lib/near.py": "N = 111"})
    assert await answer(PythonSource("shop", module="tools.py")) == 222
    before = (file := tmp_path / edited).stat()
    file.write_text(file.read_text().replace("111", "222"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await answer(PythonSource("shop", module="tools.py")) == 333


def test_an_unchanged_module_runs_once(tmp_path, capsys):
    project(tmp_path, {"tools.py": answering("1", "print('loaded')")})
    PythonSource("a", module="tools.py")
    PythonSource("b", module="tools")
    assert capsys.readouterr().out == "loaded\n"


async def test_a_file_saved_on_windows_and_postponed_annotations(tmp_path):
    text = "from __future__ import annotations\nimport dataclasses\n@dataclasses.dataclass\nclass Row:\n    n: int\n"
    (tmp_path / "tools.py").write_bytes((text + answering("'é'")).replace("\n", "\r\n").encode("utf-8-sig"))
    assert await answer(PythonSource("shop", module="tools.py")) == "é"


def test_its_files_are_protected(tmp_path):
    project(tmp_path, {"tools.py": "from more import who\nimport db", "more.py": answering("1"), "db.py": ""})
    assert PythonSource("shop", module="tools.py").files == (tmp_path / "tools.py", tmp_path / "more.py")
    assert {tmp_path / "tools.py", tmp_path / "more.py", tmp_path / "db.py"} <= protected()


def test_an_installed_module_loads_by_its_import_path():
    assert "calculate" in [operation.name for operation in PythonSource("b", module="sayso.sources.builtin").loaded]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x = 1\ndef f(:\n", {}, "tools.py, line 2: SyntaxError"),
        ("\nimport absent_thing", {}, "tools.py, line 2: ModuleNotFoundError: No module named 'absent_thing'"),
        ("import broken", {}, "broken.py, line 2: ValueError: two lines"),
        ("import json\njson.loads('')", {}, "tools.py, line 2: JSONDecodeError"),
        ("raise SystemExit(3)", {}, "tools.py, line 1: SystemExit: 3"),
        (HEAD + "@tool(severity='harmless')\ndef f(): 'F.'", {}, "tools.py, line 2: .*'harmless' is none of"),
        ("def lookup(): ...", {"functions": ["lokup"]}, "no function 'lokup'. Did you mean 'lookup'"),
        ("N = 1", {"functions": ["N"]}, "'N' is not a function"),
        (answering("1") + "first = who\n" + answering("2"), {}, "two different tools are named 'who'"),
        ("", {"module": "tool.py"}, "there is no file .*Did you mean 'tools.py'"),
        ("", {"module": "absent.thing"}, "No module named 'absent'"),
    ],
)
def test_a_broken_module_is_one_line_that_says_where(tmp_path, text, options, message):
    project(tmp_path, {"tools.py": text, "broken.py": "\nraise ValueError('two\\nlines')"})
    with pytest.raises(ConfigError, match=f"^The source 'shop' cannot load .*{message}") as raised:
        PythonSource("shop", **{"module": "tools.py", **options})
    assert "\n" not in str(raised.value)


async def test_a_mended_module_loads(tmp_path):
    project(tmp_path, {"tools.py": "1 / 0"})
    with pytest.raises(ConfigError):
        PythonSource("shop", module="tools.py")
    project(tmp_path, {"tools.py": answering("1")})
    assert await answer(PythonSource("shop", module="tools.py")) == 1
