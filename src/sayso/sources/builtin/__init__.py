"""The tools that come with Sayso. An agent has one only if it names it."""

from sayso.sources.builtin.calculator import calculate
from sayso.sources.builtin.clock import current_time
from sayso.sources.builtin.files import FileSettings, delete_file, list_files, overwrite_file, read_file, write_file
from sayso.sources.builtin.question import ask_user
from sayso.sources.builtin.source import BuiltinSource
from sayso.sources.builtin.web import UrlSettings, read_url

__all__ = [
    "BuiltinSource",
    "FileSettings",
    "UrlSettings",
    "ask_user",
    "calculate",
    "current_time",
    "delete_file",
    "list_files",
    "overwrite_file",
    "read_file",
    "read_url",
    "write_file",
]
