"""Finding the operations in whatever was passed as a tool."""

import inspect
import threading
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from sayso.core.errors import ConfigError
from sayso.core.operation import Operation
from sayso.core.values import Severity
from sayso.tools.declaration import Declaration, from_function
from sayso.tools.declare import DECLARATION_ATTRIBUTE, Tool, docstring_of, name_of
from sayso.tools.options import declaring

# An operation keeps alive the objects whose ids are its key, so an id is never reused while its entry lasts.
_operations: WeakValueDictionary[tuple[int, int], Operation] = WeakValueDictionary()
_lock = threading.RLock()


def operations_of(candidate: object) -> list[Operation]:
    """Return the tools of a `@tool` function or method, a `Tool` class or instance, or an object with such methods.

    Passing the same object again returns the same Operation objects.
    """
    if isinstance(candidate, Operation):
        return [candidate]
    if isinstance(candidate, Tool) or (isinstance(candidate, type) and issubclass(candidate, Tool)):
        return [_of_tool(candidate)]
    if isinstance(candidate, types.MethodType) and _declaration_of(candidate.__func__):
        return [_of_method(candidate.__self__, candidate.__func__)]
    if callable(candidate) and not isinstance(candidate, type) and (declaration := _declaration_of(candidate)):
        if declaration.binding.takes_self:
            raise ConfigError(
                f"Tool {name_of(candidate)} is a method. Pass an instance of its class, or instance.method."
            )
        return [_cached_operation(candidate, candidate, lambda: declaration.operation(candidate, candidate), keep=True)]
    if methods := declared_methods(candidate):
        return methods
    if inspect.isroutine(candidate):
        fix = f'Put @tool(severity="...") above it, with one of {", ".join(Severity)}.'
        raise ConfigError(f"The function {name_of(candidate)} is not a tool. {fix}")
    what = f"The class {candidate.__name__}" if isinstance(candidate, type) else f"This {type(candidate).__name__}"
    raise ConfigError(f"{what} is not a tool. Pass a @tool function, a Tool class, or an object with @tool methods.")


def declared_methods(obj: object) -> list[Operation]:
    """Return the object's `@tool` methods, inherited ones first. A method overridden without `@tool` is not a tool."""
    cls = obj if isinstance(obj, type) else type(obj)
    operations = []
    for member in _tool_members(cls):
        if isinstance(member, staticmethod):
            operations += operations_of(member.__func__)
        elif isinstance(member, classmethod):
            operations.append(_of_method(cls, member.__func__))
        elif obj is cls:
            raise ConfigError(f"The tools of {cls.__name__} are methods. Pass an instance: {cls.__name__}(...).")
        else:
            operations.append(_of_method(obj, member))
    return list(dict.fromkeys(operations))


def is_tool(candidate: object) -> bool:
    """Whether a module's member declares tools, without running any of its code. A class must be a `Tool` to count."""
    kind = type(candidate)
    if issubclass(kind, type):
        return _declaration_of(candidate) is not None
    if kind is types.MethodType:
        return _declaration_of(getattr(candidate, "__func__", None)) is not None
    return kind is Operation or _declaration_of(candidate) is not None or bool(_tool_members(kind))


def unclassified(function: Callable[..., Any]) -> Operation:
    """Return an undecorated function as a tool. The tool has no severity, so it never runs until a rule sets one."""

    def make() -> Operation:
        with declaring(name := name_of(function)):
            return from_function(function, name, docstring_of(function), {}).operation(function, function)

    return _cached_operation(function, None, make)


def _declaration_of(candidate: object) -> Declaration | None:
    found = inspect.getattr_static(candidate, DECLARATION_ATTRIBUTE, None)
    return found if type(found) is Declaration else None


def _tool_members(cls: type) -> list[Any]:
    """Return the class's `@tool` members. They are read from `vars`, so that no property is evaluated."""
    members = {name: member for base in reversed(cls.__mro__[:-1]) for name, member in vars(base).items()}
    wrappers = (staticmethod, classmethod)
    return [
        member
        for member in members.values()
        if (type(member) in wrappers and _declaration_of(member.__func__))
        or (type(member) is types.FunctionType and DECLARATION_ATTRIBUTE in vars(member))
        or (
            hasattr(type(member), "__get__")
            and callable(member)
            and type(member) not in wrappers
            and _declaration_of(member)
        )
    ]


def _cached_operation(first: object, second: object, make: Callable[[], Operation], *, keep: bool = False) -> Operation:
    """Return the operation for this pair of objects, made once. With `keep`, it lives as long as `first` does."""
    with _lock:
        if (operation := _operations.get(key := (id(first), id(second)))) is None:
            operation = _operations[key] = make()
            if keep:
                with suppress(AttributeError):
                    setattr(first, "__sayso_operation__", operation)  # noqa: B010
    return operation


def _of_method(instance: object, function: Any) -> Operation:
    declaration: Declaration = getattr(function, DECLARATION_ATTRIBUTE)
    if not declaration.binding.takes_self:  # a tool from elsewhere, kept as a class attribute
        return operations_of(function)[0]
    return _cached_operation(
        instance, function, lambda: declaration.operation(types.MethodType(function, instance), instance, instance)
    )


def _of_tool(candidate: Tool | type[Tool]) -> Operation:
    cls = candidate if isinstance(candidate, type) else type(candidate)
    if (declaration := _declaration_of(cls)) is None:
        raise ConfigError(f"The class {cls.__name__} has no run method. Add one, or pass a subclass that has one.")

    def make() -> Operation:
        instance: Any = _instance_of(cls) if candidate is cls else candidate
        return declaration.operation(instance.run, candidate, instance)

    return _cached_operation(candidate, cls, make, keep=candidate is cls)


def _instance_of(cls: type[Tool]) -> Tool:
    try:
        inspect.signature(cls).bind()
    except TypeError as error:
        raise ConfigError(f"Tool {cls.__name__} is {error}. Pass an instance: {cls.__name__}(...).") from None
    return cls()
