"""Declaring tools. Functions, classes, methods and JSON Schemas all end in an `Operation`."""

from sayso.tools.declare import Tool, tool
from sayso.tools.discover import declared_methods, is_tool, operations_of, unclassified
from sayso.tools.foreign import foreign_parser
from sayso.tools.options import Options

__all__ = ["Options", "Tool", "declared_methods", "foreign_parser", "is_tool", "operations_of", "tool", "unclassified"]
