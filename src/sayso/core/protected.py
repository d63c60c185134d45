"""The files that Sayso's guarantees rest on, which no file tool may touch."""

from pathlib import Path

_paths: set[Path] = set()


def protect(path: Path) -> None:
    """Protect a file, or a folder with everything in it, for the life of the process."""
    _paths.add(path.resolve())


def protected() -> frozenset[Path]:
    """Return the resolved paths of every store, key, project file and tool module that this process has opened."""
    return frozenset(_paths)
