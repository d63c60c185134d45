"""Whether two tools are the same code, though they were reached through different sources or imports."""

import inspect
import os
from collections.abc import Iterator

from sayso.core.operation import Operation


def same_code(one: Operation, other: Operation) -> bool:
    """True for the same function, even if its file was imported twice, and for a class's tool on any instance."""
    if one.name != other.name or one.origin is None:
        return False
    if one.origin is other.origin:
        return True
    mine, theirs = list(_definitions(one.origin)), list(_definitions(other.origin))
    return bool(mine and theirs) and (theirs[0] in mine or mine[0] in theirs)


def _definitions(origin: object) -> Iterator[tuple[str, str]]:
    """Yield the file and qualified name of a function, or those of a class and then of its bases."""
    if inspect.ismethod(origin):
        origin = origin.__func__
    if callable(origin) and not inspect.isclass(origin):
        origin = inspect.unwrap(origin)
    if inspect.isfunction(origin):
        yield os.path.realpath(origin.__code__.co_filename), origin.__code__.co_qualname
        return
    for cls in (origin if inspect.isclass(origin) else type(origin)).__mro__:
        # A module that was imported twice may not be in `sys.modules`, but its functions know their file.
        if method := next(filter(inspect.isfunction, vars(cls).values()), None):
            yield os.path.realpath(inspect.unwrap(method).__code__.co_filename), cls.__qualname__
