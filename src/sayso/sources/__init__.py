"""Where tools come from. A source only lists and calls tools; the pipeline does the rest.

Each kind is imported when it is first used, so that no kind needs another kind's extra.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sayso.sources.a2a import A2ASource
    from sayso.sources.builtin import BuiltinSource
    from sayso.sources.llama_stack import LlamaStackSource
    from sayso.sources.mcp import McpSource
    from sayso.sources.python import PythonSource

__all__ = ["A2ASource", "BuiltinSource", "LlamaStackSource", "McpSource", "PythonSource"]

_MODULES = {
    "A2ASource": "a2a",
    "BuiltinSource": "builtin",
    "LlamaStackSource": "llama_stack",
    "McpSource": "mcp",
    "PythonSource": "python",
}

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
