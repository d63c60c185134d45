"""Text files under one root. Only the two destructive tools can lose anything."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from sayso.core.errors import ToolError
from sayso.core.json import JsonObject, well_formed
from sayso.core.limits import MIB
from sayso.core.settings import Settings, setting
from sayso.core.values import Result
from sayso.sources.builtin.root import Root
from sayso.tools import tool

PAGE = 500

# A link or a pipe that appeared since the path was checked is neither followed nor waited for.
_SAFE_OPEN_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class FileSettings(Settings):
    """Shared by the file tools of one source."""

    root: str = setting("", label="Folder", description="The only folder that the file tools reach. They need one.")
    max_bytes: int = setting(4 * MIB, label="Largest file", description="In bytes, to read or to write.", ge=1)


@tool(severity="read-only", untrusted=True)
def list_files(settings: FileSettings, path: str = ".", offset: int = 0) -> JsonObject:
    """List the files and folders in a folder, by name.

    Args:
        path: The folder. By default, the top one.
        offset: How many entries to skip: the `next_offset` of the page before.
    """
    root, offset = Root(settings.root), max(offset, 0)
    with _as_tool_error(path):
        folder = root.to_read(path)
        names = sorted(child.name for child in folder.iterdir())
    entries: list[JsonObject] = []
    for position, name in enumerate(names[offset:], offset):
        if len(entries) == PAGE:
            return {"entries": entries, "next_offset": position}
        shown = root.name_of(folder / name)
        try:
            status = root.to_read(shown).stat()
        except (ToolError, OSError):  # protected, or a link
            continue
        size = {"type": "folder"} if stat.S_ISDIR(status.st_mode) else {"type": "file", "bytes": status.st_size}
        entries.append({"path": shown, **size})
    return {"entries": entries}


@tool(severity="read-only", untrusted=True)
def read_file(path: str, settings: FileSettings) -> Result:
    """Read a text file.

    Args:
        path: The file, such as notes/plan.txt.
    """
    root = Root(settings.root)
    with _as_tool_error(path):
        real = root.to_read(path)
        _require_regular_file(real.stat(), path)
        with open(real, "rb", opener=lambda name, flags: os.open(name, flags | _SAFE_OPEN_FLAGS)) as file:
            _require_regular_file(os.fstat(file.fileno()), path)
            data = file.read(settings.max_bytes + 1)
    _require_size(data, path, settings)
    try:
        return Result(data.decode("utf-8-sig"), sources=[f"file:{quote(os.fsencode(root.name_of(real)))}"])
    except UnicodeDecodeError as error:
        raise ToolError(f"{path!r} is not UTF-8 text (see byte {error.start}). Save it as UTF-8 to read it.") from None


@tool(severity="mutating-recoverable", describe_action=lambda path, text: f"Create {path!r} ({len(text):,} characters)")
def write_file(path: str, text: str, settings: FileSettings) -> str:
    """Create a new text file, and any folders on its way. It never replaces a file that exists.

    Args:
        path: The file, such as notes/plan.txt.
        text: All of its content.
    """
    data = well_formed(text).encode()
    _require_size(data, path, settings)
    with _as_tool_error(path):
        real = Root(settings.root).to_change(path)
        if os.path.lexists(real):
            raise ToolError(f"{path!r} exists already. Choose another name, or replace it with overwrite_file.")
        real.parent.mkdir(parents=True, exist_ok=True)
        _create(real, data, 0o666)
    return f"Created {path} ({len(data):,} bytes)."


@tool(
    severity="destructive",
    describe_action=lambda path, text: f"Replace all that is in {path!r} with {len(text):,} characters",
)
def overwrite_file(path: str, text: str, settings: FileSettings) -> str:
    """Replace all the content of a text file that exists. The old content is lost.

    Args:
        path: The file, such as notes/plan.txt.
        text: All of its new content.
    """
    data = well_formed(text).encode()
    _require_size(data, path, settings)
    with _as_tool_error(path):
        real = Root(settings.root).to_change(path)
        _require_regular_file(old := real.lstat(), path)
        if not old.st_mode & stat.S_IWUSR:
            raise ToolError(f"{path!r} is marked read-only.")
        draft = real.with_name(f".{os.urandom(8).hex()}.tmp")  # so that a crash or a full disk leaves the old content
        _create(draft, data, 0o600)
        try:
            draft.chmod(old.st_mode & 0o777)
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)
    return f"Replaced {path} ({old.st_size:,} bytes before, {len(data):,} now)."


@tool(severity="destructive", describe_action=lambda path: f"Delete {path!r} for good")
def delete_file(path: str, settings: FileSettings) -> str:
    """Delete one file, or an empty folder. It cannot be brought back.

    Args:
        path: The file, such as notes/plan.txt.
    """
    root = Root(settings.root)
    with _as_tool_error(path):
        if (real := root.to_change(path)) == root.folder:
            raise ToolError("The top folder cannot be deleted.")
        if real.is_dir():
            real.rmdir()
        else:
            _require_regular_file(real.lstat(), path)
            real.unlink()
    return f"Deleted {path}."


@contextmanager
def _as_tool_error(path: str) -> Iterator[None]:
    """Turns an OSError into a ToolError without the real path, which would show the model where the root is."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{path!r}: {error.strerror}.") from None


def _require_regular_file(status: os.stat_result, path: str) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{path!r} is a folder. Name a file in it.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path!r} is not an ordinary file.")
    if status.st_nlink > 1:
        raise ToolError(f"{path!r} has hard links, so it may be a protected file under another name.")


def _require_size(data: bytes, path: str, settings: FileSettings) -> None:
    if len(data) > settings.max_bytes:
        raise ToolError(f"{path!r} is over the limit of {settings.max_bytes:,} bytes (the setting max_bytes).")


def _create(path: Path, data: bytes, mode: int) -> None:
    file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
    try:
        with file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        path.unlink()
        raise
