"""Which paths the file tools may touch. The one place that turns a model's path into a real one."""

import os
import sys
import unicodedata
from pathlib import Path, PurePath

import platformdirs

from sayso.core.errors import ToolError
from sayso.core.protected import protected

PRIVATE_NAMES = (".sayso", "sayso.toml", ".git", ".env", ".envrc", ".ssh", ".aws", ".gnupg", ".netrc")
_CODE_SUFFIXES = (".py", ".pyc", ".pyw", ".pyd", ".pth", ".so")
_SIDE_FILES = ("-wal", "-shm", "-journal")
_MAX_PATH = 1000

_NormalizedPath = tuple[str, ...]


class Root:
    """The folder that file tools may use, except for the protected files in it, such as the store and the code."""

    def __init__(self, folder: str) -> None:
        if not folder.strip():
            raise ToolError(
                "No folder has been chosen for the file tools. An operator sets `root` on the source, or runs: "
                "sayso settings set SOURCE.read_file root FOLDER"
            )
        self.folder = Path(folder).expanduser().resolve()
        if not self.folder.is_dir():
            raise ToolError("The file tools' folder does not exist. An operator must create it or correct `root`.")
        # A private name can be a link, and then what it leads to is private too.
        linked = [Path(os.path.realpath(self.folder / name)) for name in PRIVATE_NAMES]
        keys = Path(platformdirs.user_config_dir("sayso")).resolve()
        self._protected = {_normalize(path) for path in (*protected(), *linked, keys)}

    def to_read(self, path: str) -> Path:
        """Returns the real path. Raises ToolError for a link, so that rules and approvers see the file that is used."""
        if len(path) > _MAX_PATH or any(unicodedata.category(character) in ("Cc", "Cs") for character in path):
            raise ToolError(f"A path has at most {_MAX_PATH} characters, and no control characters.")
        written = self._as_written(path)
        # Checked before it is resolved too: on Windows, resolving a network path connects to its host.
        real = Path(os.path.realpath(written)) if written.drive == self.folder.drive else written
        # At a loop of links `realpath` gives up, and what it returns may still hold a link.
        if not real.is_relative_to(self.folder) or os.path.realpath(real) != str(real):
            raise ToolError(f"{path!r} is outside the folder. Give a path inside it, such as notes/plan.txt.")
        if self._is_protected(written) or self._is_protected(real):
            raise ToolError(f"{path!r} is protected: file tools may not touch it.")
        if real != written:
            raise ToolError(f"{path!r} goes through a link. Give the file's own path.")
        return real

    def to_change(self, path: str) -> Path:
        """Like `to_read`, but also refuses a file that Python could import."""
        real = self.to_read(path)
        if _is_code(real):
            raise ToolError(f"{path!r} is protected: the program could import it. File tools may not change code.")
        return real

    def name_of(self, real: Path) -> str:
        """The path as a model would give it."""
        return real.relative_to(self.folder).as_posix()

    def _as_written(self, path: str) -> Path:
        return Path(os.path.normpath(self.folder / path))

    def _is_protected(self, path: Path) -> bool:
        parts = _normalize(path)
        if any(part in PRIVATE_NAMES or part.startswith(".env.") for part in parts):
            return True
        databases = [(*parts[:-1], parts[-1].removesuffix(side)) for side in _SIDE_FILES]
        folders = [parts[:length] for length in range(1, len(parts))]
        return not self._protected.isdisjoint(databases + folders)


def _normalize(path: PurePath) -> _NormalizedPath:
    """Returns the same value for all spellings that macOS or Windows treats as one file."""
    return tuple(_name(part) for part in path.parts)


def _name(part: str) -> str:
    if not part.isascii():
        part = "".join(c for c in unicodedata.normalize("NFKD", part) if unicodedata.category(c) != "Cf")
    return part.casefold().partition(":")[0].rstrip(". ")


def _is_code(path: Path) -> bool:
    """True if Python could import the file. Any folder below one on the import path can be imported as a package."""
    parts = _normalize(path)
    if sys.prefix != sys.base_prefix and path.is_relative_to(Path(sys.prefix).resolve()):
        return True
    importable = [_normalize(Path(entry).resolve()) for entry in (*sys.path, "")]
    importable += [_normalize(file.parent) for file in protected() if file.suffix == ".py" or file.name == "sayso.toml"]
    if parts in importable or "site-packages" in parts:
        return True
    return parts[-1].endswith(_CODE_SUFFIXES) and any(parts[: len(folder)] == folder for folder in importable)
