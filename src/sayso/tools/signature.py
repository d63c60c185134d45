"""Reading a function's parameters, and calling it with an invocation."""

import copy
import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Annotated, Any

from sayso.core.errors import ConfigError
from sayso.core.json import JsonObject
from sayso.core.operation import Invocation
from sayso.core.settings import Settings
from sayso.core.values import Context

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Binding:
    """How an invocation's arguments, context and settings are passed to one function."""

    names: tuple[str, ...] | None
    """The arguments that the function takes. None if it takes them all."""
    injected: Mapping[str, type]
    positional: tuple[str, ...] = ()
    fallbacks: Mapping[str, Any] = field(default_factory=dict)
    """Values for parameters that need one even when the argument is left out."""
    schema_defaults: JsonObject = field(default_factory=dict)
    """The defaults that policy judged. Each call gets a copy, so a tool cannot change them for later calls."""
    fixed: frozenset[str] = frozenset()
    """The keywords that `functools.partial` has set. No argument may override them."""
    takes_self: bool = False

    def bind(self, function: Callable[..., Any], invocation: Invocation) -> Callable[[], Any]:
        """Return the function with all its parameters filled in."""
        sent = invocation.arguments
        keywords = {**self.fallbacks, **(sent if self.names is None else {n: sent[n] for n in self.names if n in sent})}
        for name, default in self.schema_defaults.items():
            if name not in sent:
                keywords[name] = copy.deepcopy(default)
        for name in self.fixed:
            keywords.pop(name, None)
        for name, kind in self.injected.items():
            keywords[name] = invocation.settings[kind] if issubclass(kind, Settings) else invocation.ctx
        leading = [keywords.pop(name) for name in self.positional]
        return functools.partial(function, *leading, **keywords)


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    """Return the parameters that a caller may still give."""
    inner = _innermost(function)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise ConfigError("A generator cannot be used, as a call has one result. Return a list instead of yielding.")
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise ConfigError(f"The signature of {function!r} cannot be read. Wrap it in a function of your own.") from None
    fixed = fixed_keywords(function)
    return [parameter for parameter in parameters if parameter.name not in fixed]


def fixed_keywords(function: Callable[..., Any]) -> frozenset[str]:
    """Return the keywords that a `functools.partial` has set, also under decorators. The model must not change them."""
    function = inspect.unwrap(function, stop=lambda layer: isinstance(layer, functools.partial))
    if not isinstance(function, functools.partial):
        return frozenset()
    return fixed_keywords(function.func).union(function.keywords)


def positional_only(parameters: list[Parameter]) -> tuple[str, ...]:
    """Return the names that cannot be passed as keywords."""
    return tuple(parameter.name for parameter in parameters if parameter.kind is Parameter.POSITIONAL_ONLY)


def namespace_of(function: Callable[..., Any]) -> Mapping[str, Any]:
    """Return the local names that the function's annotations can use, while the defining code is still running."""
    inner = _innermost(function)
    path = getattr(inner, "__qualname__", "")
    names: dict[str, Any] = {}
    frame: types.FrameType | None = sys._getframe() if "." in path else None
    while frame is not None:
        if frame.f_globals is getattr(inner, "__globals__", None) and path.startswith(f"{frame.f_code.co_qualname}."):
            # A class's earlier methods are left out: one named `list` would hide the type.
            names = {name: v for name, v in frame.f_locals.items() if not inspect.isfunction(v)} | names
        frame = frame.f_back
    return names


def annotation_of(parameter: Parameter, function: Callable[..., Any]) -> Any:
    """Return the parameter's annotation, with any forward references evaluated."""
    if type(parameter.annotation) is type:
        return parameter.annotation
    holder = types.SimpleNamespace(__annotations__={"it": parameter.annotation})
    module = getattr(_innermost(function), "__globals__", {})
    try:
        return typing.get_type_hints(holder, module, dict(namespace_of(function)), include_extras=True)["it"]
    except Exception as error:
        raise ConfigError(
            f"The annotation of {parameter.name!r} cannot be evaluated ({error}). "
            "Define or import the type above the tool, and not under TYPE_CHECKING."
        ) from None


def injected_kind(annotation: Any) -> type | None:
    """Return `Context` or the `Settings` class that the annotation asks for, if any.

    It may be optional or `Annotated`.
    """
    origin, inside = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is None:
        return annotation if isinstance(annotation, type) and issubclass(annotation, Context | Settings) else None
    if origin is Annotated:
        return injected_kind(inside[0])
    members = [member for member in inside if member is not types.NoneType]
    kind = next(filter(None, map(injected_kind, members)), None)
    if kind and (origin not in (typing.Union, types.UnionType) or len(members) > 1):
        raise ConfigError(f"{annotation} would let the model supply a {kind.__name__}. Give it a parameter of its own.")
    return kind


def _innermost(function: Any) -> Any:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _innermost(function.func)
    return function if inspect.isroutine(function) else type(function).__call__
