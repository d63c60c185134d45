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
from sayso.tools.declare import MARK, Tool, name_of, words_of
from sayso.tools.options import declaring

# An operation keeps alive the objects whose ids are its key, so an id is never reused while its entry lasts.
_operations: WeakValueDictionary[tuple[int, int], Operation] = WeakValueDictionary()
_lock = threading.RLock()


def operations_of(thing: object) -> list[Operation]:
    """The tools of a decorated function or method, a `Tool` class or instance, or an object with `@tool` methods.

    The same thing gives the very same Operation objects.
    """
    if isinstance(thing, Operation):
        return [thing]
    if isinstance(thing, Tool) or (isinstance(thing, type) and issubclass(thing, Tool)):
        return [_of_tool(thing)]
    if isinstance(thing, types.MethodType) and _mark(thing.__func__):
        return [_of_method(thing.__self__, thing.__func__)]
    if callable(thing) and not isinstance(thing, type) and (declaration := _mark(thing)):
        if declaration.plan.takes_self:
            raise ConfigError(f"Tool {name_of(thing)} is a method. Pass an instance of its class, or instance.method.")
        return [_once(thing, thing, lambda: declaration.operation(thing, thing), keep=True)]
    if methods := declared_methods(thing):
        return methods
    if inspect.isroutine(thing):
        fix = f'Put @tool(severity="...") above it, with one of {", ".join(Severity)}.'
        raise ConfigError(f"The function {name_of(thing)} is not a tool. {fix}")
    what = f"The class {thing.__name__}" if isinstance(thing, type) else f"This {type(thing).__name__}"
    raise ConfigError(f"{what} is not a tool. Pass a @tool function, a Tool class, or an object with @tool methods.")


def declared_methods(obj: object) -> list[Operation]:
    """The object's `@tool` methods, inherited ones first. One that is overridden without `@tool` is no tool."""
    cls = obj if isinstance(obj, type) else type(obj)
    operations = []
    for member in _marked_members(cls):
        if isinstance(member, staticmethod):
            operations += operations_of(member.__func__)
        elif isinstance(member, classmethod):
            operations.append(_of_method(cls, member.__func__))
        elif obj is cls:
            raise ConfigError(f"The tools of {cls.__name__} are methods. Pass an instance: {cls.__name__}(...).")
        else:
            operations.append(_of_method(obj, member))
    return list(dict.fromkeys(operations))


def is_tool(thing: object) -> bool:
    """Whether a module's member declares tools. None of its code is run. A class counts only if it is a `Tool`."""
    kind = type(thing)
    if issubclass(kind, type):
        return _mark(thing) is not None
    if kind is types.MethodType:
        return _mark(getattr(thing, "__func__", None)) is not None
    return kind is Operation or _mark(thing) is not None or bool(_marked_members(kind))


def unclassified(function: Callable[..., Any]) -> Operation:
    """An undecorated function as a tool. It has no severity, so it never runs until a rule gives it one."""

    def make() -> Operation:
        with declaring(name := name_of(function)):
            return from_function(function, name, words_of(function), {}).operation(function, function)

    return _once(function, None, make)


def _mark(thing: object) -> Declaration | None:
    found = inspect.getattr_static(thing, MARK, None)
    return found if type(found) is Declaration else None


def _marked_members(cls: type) -> list[Any]:
    """Read from the classes' own dictionaries, so that no property is triggered."""
    members = {name: member for base in reversed(cls.__mro__[:-1]) for name, member in vars(base).items()}
    wrappers = (staticmethod, classmethod)
    return [
        member
        for member in members.values()
        if (type(member) in wrappers and _mark(member.__func__))
        or (type(member) is types.FunctionType and MARK in vars(member))
        or (hasattr(type(member), "__get__") and callable(member) and type(member) not in wrappers and _mark(member))
    ]


def _once(first: object, second: object, make: Callable[[], Operation], *, keep: bool = False) -> Operation:
    with _lock:
        if (operation := _operations.get(key := (id(first), id(second)))) is None:
            operation = _operations[key] = make()
            if keep:
                with suppress(AttributeError):
                    setattr(first, "__sayso_operation__", operation)  # noqa: B010
    return operation


def _of_method(owner: object, function: Any) -> Operation:
    declaration: Declaration = getattr(function, MARK)
    if not declaration.plan.takes_self:  # a tool from elsewhere, kept as a class attribute
        return operations_of(function)[0]
    return _once(owner, function, lambda: declaration.operation(types.MethodType(function, owner), owner, owner))


def _of_tool(thing: Tool | type[Tool]) -> Operation:
    cls = thing if isinstance(thing, type) else type(thing)
    if (declaration := _mark(cls)) is None:
        raise ConfigError(f"The class {cls.__name__} has no run method. Add one, or pass a subclass that has one.")

    def make() -> Operation:
        instance: Any = _instance_of(cls) if thing is cls else thing
        return declaration.operation(instance.run, thing, instance)

    return _once(thing, cls, make, keep=thing is cls)


def _instance_of(cls: type[Tool]) -> Tool:
    try:
        inspect.signature(cls).bind()
    except TypeError as error:
        raise ConfigError(f"Tool {cls.__name__} is {error}. Pass an instance: {cls.__name__}(...).") from None
    return cls()
