"""Deciding whether a path is inside a folder from the text alone, without the file system."""

import ntpath
import posixpath
from collections.abc import Callable
from urllib.parse import unquote


def inside(path: str, folder: str) -> bool:
    """Whether the path is the folder or is under it. Raises ValueError if the text alone cannot tell.

    A rule may forbid either answer, so neither is a safe guess. The tool may run on any system and may decode percent
    signs, so an answer is given only if every reading of the path agrees.
    """
    if not folder or "\0" in path:
        raise ValueError("inside() needs a folder, and a path with no NUL in it")
    windows_only = "\\" in folder or ntpath.splitdrive(folder)[0].endswith(":")
    readers = (_as_windows,) if windows_only else (_as_posix, _as_windows)
    answers = {_under(text, folder, read) for text in {path, unquote(path), path.strip()} for read in readers}
    if len(answers) > 1 or None in answers:
        raise ValueError(
            f"it is not certain whether the path is inside {folder}. Write it plainly, from that folder on"
        )
    return True in answers


def _as_posix(text: str) -> tuple[str, list[str]]:
    normal = posixpath.normpath(text)
    return "/" if normal.startswith("/") else "", normal.split("/")


def _as_windows(text: str) -> tuple[str, list[str]]:
    """Return the root and parts of a path as Windows reads it.

    Windows accepts either slash, and ignores case, trailing dots and spaces, and a stream's name after a colon.
    """
    drive, rest = ntpath.splitdrive(text.casefold().replace("\\", "/"))
    parts = [".." if part.rstrip() == ".." else part.partition(":")[0].rstrip(". ") for part in rest.split("/")]
    _, normal = _as_posix("/".join(parts))
    return f"{drive}/" if rest.startswith("/") else drive, normal


def _under(path: str, folder: str, read: Callable[[str], tuple[str, list[str]]]) -> bool | None:
    (start, steps), (folder_start, folder_steps) = _start_and_steps(path, read), _start_and_steps(folder, read)
    return steps[: len(folder_steps)] == folder_steps if start == folder_start else None


def _start_and_steps(text: str, read: Callable[[str], tuple[str, list[str]]]) -> tuple[tuple[object, ...], list[str]]:
    """Return where the path starts (a root, a home, a URL's scheme, or some folders up), and the steps from there."""
    root, parts = read(text)
    steps = [part for part in parts if part not in ("", ".", "..")]
    head = text.replace("\\", "/").partition("/")[0]
    special = head.casefold() if head.startswith(("~", "$")) or head.endswith(":") else ""
    return (root, special, parts.count("..")), steps
