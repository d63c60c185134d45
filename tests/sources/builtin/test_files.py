import errno
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import Rule, Runtime
from sayso.core.errors import ConfigError, ToolError
from sayso.core.operation import Invocation, Source
from sayso.core.protected import protect
from sayso.core.values import Context
from sayso.sources import BuiltinSource
from sayso.sources.builtin import FileSettings, delete_file, files, list_files, overwrite_file, read_file, write_file
from sayso.sources.builtin.root import Root

PRIVATE = [".sayso/sayso.db", "sayso.toml", ".git/config", ".env", "app/.env.local", "config/sayso/store.key"]
PRIVATE += ["data/shop.db", "data/shop.db-wal", "data/shop.db-shm", "tools.py"]


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A whole project as the root, with a file beside it."""
    root = tmp_path / "root"
    for name in [*PRIVATE, "notes/a.txt", "../outside.txt", "../root-2/b.txt"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("old")
    monkeypatch.setattr("platformdirs.user_config_dir", lambda name: str(root / "config" / name))
    protect(root / "data/shop.db")
    protect(root / "tools.py")
    (root / "out").symlink_to(tmp_path)
    (root / "to_store").symlink_to(root / "data/shop.db")
    (root / "to_notes").symlink_to(root / "notes")
    (root / "dangling").symlink_to(tmp_path / "new.txt")
    (root / "loop").symlink_to(root / "loop")
    (root / "via_loop").symlink_to("loop/../out")
    (root / "hard.txt").hardlink_to(tmp_path / "outside.txt")
    os.mkfifo(root / "pipe")
    return root


@pytest.fixture
def settings(root):
    return FileSettings(root=str(root))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_file_from_creation_to_deletion(root, settings):
    write_file("new/é.txt", "one\r\ntwo\n", settings)
    result = read_file(str(root / "new/é.txt"), settings)
    assert (result.content, result.sources) == ("one\r\ntwo\n", ["file:new/%C3%A9.txt"])
    with pytest.raises(ToolError, match="exists already"):
        write_file("new/é.txt", "other", settings)
    (root / "new/é.txt").chmod(0o640)
    overwrite_file("./new/é.txt", "three", settings)
    assert (root / "new/é.txt").stat().st_mode & 0o777 == 0o640
    assert list_files(settings, "new") == {"entries": [{"path": "new/é.txt", "type": "file", "bytes": 5}]}
    with pytest.raises(ToolError, match="not empty"):
        delete_file("new", settings)
    delete_file("new/é.txt", settings)
    delete_file("new", settings)
    assert not (root / "new").exists()


@pytest.mark.parametrize(
    "path",
    [
        *PRIVATE,
        *["SAYSO.TOML", "sayso.toml.", "sayso.toml::$DATA", ".g\u200cit/config", "Data/Shop.DB-journal", "Tools.py"],
        *[".git/hooks/pre-commit", "notes/../.env", "sub/sayso.toml", "config/sayso/new.key"],
        *["../outside.txt", "../root-2/b.txt", "{parent}/outside.txt", "out/outside.txt", "out/root/.env"],
        *["to_store", "dangling", "loop", "via_loop/outside.txt", "hard.txt", "pipe", "", ".", "a\0b", "a/" * 600],
    ],
    ids=lambda path: ascii(path[:30]),
)
def test_what_no_tool_touches(root, settings, path):
    path, before = path.format(parent=root.parent), contents(root.parent)
    for tool, text in [(read_file, []), (write_file, ["new"]), (overwrite_file, ["new"]), (delete_file, [])]:
        with pytest.raises(ToolError) as refused:
            tool(path, *text, settings)
        assert str(root) not in str(refused.value)
    assert contents(root.parent) == before


def test_a_listing_hides_what_is_protected_or_outside(settings):
    shown = [entry["path"] for entry in list_files(settings)["entries"]]
    assert shown == ["app", "config", "data", "hard.txt", "notes", "pipe"]
    assert list_files(settings, "data") == {"entries": []}
    for path in (".git", "..", "out", "notes/a.txt"):
        with pytest.raises(ToolError):
            list_files(settings, path)


def test_a_long_listing_comes_in_pages(settings, monkeypatch):
    whole = list_files(settings)["entries"]
    monkeypatch.setattr(files, "PAGE", 4)
    first = list_files(settings)
    assert first["entries"] + list_files(settings, offset=first["next_offset"])["entries"] == whole


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read_file", {"path": "to_notes/a.txt"}),
        ("read_file", {"path": "app/to_a.txt"}),
        ("list_files", {"path": "to_notes"}),
        ("write_file", {"path": "to_notes/b.txt", "text": "new"}),
        ("overwrite_file", {"path": "app/to_a.txt", "text": "new"}),
        ("delete_file", {"path": "to_notes/a.txt"}),
    ],
)
def test_no_link_leads_past_a_rule(root, tool, arguments):
    (root / "app/to_a.txt").symlink_to("../notes/a.txt")
    rule = Rule(source="files", operation=tool, requires_approval=False, deny_when='inside(args.path, "notes")')
    with Runtime("s.db", tools=[BuiltinSource("files", root=root)], rules=[rule]) as runtime:
        made = runtime.call(f"files.{tool}", arguments, role="operator")
        assert runtime.call("files.list_files", {"path": "app"}).content == {"entries": []}
    assert (made.status, "goes through a link" in made.content) == ("failed", True)
    assert contents(root / "notes") == {root / "notes/a.txt": b"old"}


def test_the_target_of_a_private_link_is_private(root, settings):
    (root / ".envrc").symlink_to(root / "notes/a.txt")
    with pytest.raises(ToolError, match="protected"):
        read_file("notes/a.txt", settings)


@pytest.mark.parametrize("path", ["json.py", "lib/x.PY", "json/__init__.py", "__pycache__/tools.pyc", "a.pth", "a.so"])
def test_code_that_could_be_imported_is_not_written(root, settings, path, monkeypatch):
    monkeypatch.chdir(root.parent / "root-2")
    with pytest.raises(ToolError, match="could import"):
        write_file(path, "", settings)


def test_code_is_written_to_a_root_away_from_the_project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    write_file("main.py", "pass", FileSettings(root=str(folder)))
    assert (folder / "main.py").read_text() == "pass"


def test_sizes_and_encodings(root):
    settings = FileSettings(root=str(root), max_bytes=5)
    for name, data in {"bom": b"\xef\xbb\xbfab", "big": b"123456", "latin": b"caf\xe9"}.items():
        (root / name).write_bytes(data)
    assert read_file("bom", settings).content == "ab"
    with pytest.raises(ToolError, match="not UTF-8"):
        read_file("latin", settings)
    with pytest.raises(ToolError, match="limit of 5 bytes"):
        read_file("big", settings)
    with pytest.raises(ToolError, match="limit of 5 bytes"):
        write_file("new", "ééé", settings)


def test_a_full_disk_changes_nothing(root, settings, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(root)
    monkeypatch.setattr(os, "fsync", full)
    for tool, path in [(overwrite_file, "notes/a.txt"), (write_file, "notes/b.txt")]:
        with pytest.raises(ToolError, match="No space"):
            tool(path, "new", settings)
    assert contents(root) == before


PARTS = ["..", ".", "", "notes", "a.txt", "out", "root", "loop", "to_notes", "outside.txt", ".env", "to_store"]


@given(parts=st.lists(st.sampled_from(PARTS), max_size=6))
def test_no_path_leads_outside(root, parts):
    try:
        real = Root(str(root)).to_read("/".join(parts))
    except ToolError:
        return
    final = Path(os.path.realpath(real))
    assert final.is_relative_to(root)
    assert final.name not in (".env", "shop.db")


async def call(source, name, settings=None, **arguments):
    operation = next(operation for operation in source.loaded if operation.name == name)
    given = {FileSettings: settings or FileSettings()}
    return await operation.run(Invocation(operation.parse(arguments).values, Context(), given))


async def test_the_root_comes_from_the_setting_or_the_source_and_never_by_default(root):
    source = BuiltinSource("builtin", root="notes", folder=root)
    assert (await call(source, "read_file", path="a.txt")).content == "old"
    assert (await call(source, "read_file", FileSettings(root="../root-2"), path="b.txt")).content == "old"
    with pytest.raises(ToolError, match="sayso settings set"):
        await call(BuiltinSource("builtin", folder=root), "list_files")


async def test_what_the_source_offers():
    source = BuiltinSource("b")
    assert isinstance(source, Source)
    assert await source.operations(str) is source.loaded
    assert {op.full_name: (op.severity, op.untrusted, op.address) for op in source.loaded} == {
        "b.current_time": ("read-only", False, None),
        "b.calculate": ("read-only", False, None),
        "b.ask_user": ("read-only", False, None),
        "b.list_files": ("read-only", True, None),
        "b.read_file": ("read-only", True, None),
        "b.write_file": ("mutating-recoverable", False, None),
        "b.overwrite_file": ("destructive", False, None),
        "b.delete_file": ("destructive", False, None),
        "b.read_url": ("read-only", True, "url"),
    }
    (only,) = BuiltinSource("b", tools=["delete_file"]).loaded
    assert await only.describe_action(Invocation({"path": "a\nb"}, Context())) == "Delete 'a\\nb' for good"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": ["calculator"]}, "Did you mean 'calculate'"),
        ({"root": "absent"}, "is not a folder"),
        ({"allow_hosts": ["*"]}, "is not a host"),
        ({"allow_hosts": ["wiki.internal/only/this"]}, "is not a host"),
    ],
)
def test_a_wrong_source_is_refused_at_once(options, message):
    with pytest.raises(ConfigError, match=message):
        BuiltinSource("builtin", **options)
