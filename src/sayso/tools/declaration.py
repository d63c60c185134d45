"""Reading a function or a schema into a `Declaration`, and making an `Operation` from the declaration."""

import dataclasses
import functools
import types
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from sayso.core.errors import ConfigError, nearest
from sayso.core.json import JsonObject, as_text, plain
from sayso.core.operation import Arguments, Invocation, Operation
from sayso.core.settings import Settings
from sayso.core.threads import call_any
from sayso.core.values import Context
from sayso.schema.dialects import upgraded
from sayso.schema.view import SchemaView
from sayso.tools.docstrings import Docstring
from sayso.tools.foreign import foreign_parser
from sayso.tools.options import HOOKS, require_python_name, validate_options
from sayso.tools.parameters import Parameters
from sayso.tools.signature import (
    VARIADIC,
    Binding,
    annotation_of,
    fixed_keywords,
    injected_kind,
    parameters_of,
    positional_only,
)


@dataclass(frozen=True)
class Hook:
    """A tool's `describe_action`, `reconcile` or `enabled` function."""

    function: Any
    binding: Binding

    def bound(self, instance: object) -> Callable[[Invocation], Awaitable[Any]]:
        """Return a callable that runs the hook for an invocation, as a method of `instance` if the hook is a method."""
        function = self.function
        if isinstance(function, classmethod):
            function = function.__get__(None, instance if isinstance(instance, type) else type(instance))
        elif self.binding.takes_self:
            function = types.MethodType(function, instance)
        return lambda invocation: call_any(self.binding.bind(function, invocation))


@dataclass(frozen=True)
class Declaration:
    """All that is known about a tool before there is an instance to run it on."""

    options: Mapping[str, Any]
    """The fields that are passed unchanged to the Operation."""
    schema: JsonObject
    parse: Callable[[JsonObject], Arguments]
    binding: Binding
    hooks: Mapping[str, Hook]

    def operation(self, function: Callable[..., Any] | None, origin: object, instance: object = None) -> Operation:
        """Return the operation that runs this function. A method must be bound already."""
        binding, external = self.binding, self.options.get("external")

        async def run(invocation: Invocation) -> Any:
            if external or function is None:
                raise ConfigError(f"Tool {self.options['name']} is external: submit its result instead of running it.")
            return await call_any(binding.bind(function, invocation), "tool")

        hooks = {name: _ADAPTERS[name](hook.bound(instance)) for name, hook in self.hooks.items()}
        kinds = [
            kind for p in (binding, *(hook.binding for hook in self.hooks.values())) for kind in p.injected.values()
        ]
        settings = tuple(dict.fromkeys(kind for kind in kinds if issubclass(kind, Settings)))
        return Operation(
            **self.options, **hooks, schema=self.schema, parse=self.parse, run=run, settings=settings, origin=origin
        )


async def _describe(hook: Callable[[Invocation], Awaitable[Any]], invocation: Invocation) -> str:
    if (summary := await hook(invocation)) is None:
        raise ConfigError("describe_action returned nothing. Return the sentence that the approver should read.")
    return as_text(summary)


async def _enabled(hook: Callable[[Invocation], Awaitable[Any]], ctx: Context) -> bool:
    return bool(await hook(Invocation({}, ctx)))


_ADAPTERS: dict[str, Callable[[Any], Any]] = {
    "describe_action": lambda hook: functools.partial(_describe, hook),
    "enabled": lambda hook: functools.partial(_enabled, hook),
    "reconcile": lambda hook: hook,
}


def from_function(
    function: Callable[..., Any],
    name: str,
    docstring: Docstring,
    options: Mapping[str, Any],
    *,
    method: bool | None = None,
) -> Declaration:
    """Declare a tool from a signature. `method` says whether the first parameter is `self`; None means guess."""
    given = {"name": name, "description": docstring.description} | validate_options(options)
    require_python_name(given["name"])
    parameters = parameters_of(function)
    in_class = method is not None
    if method is None:
        method = _written_in_a_class(function) and _starts_with_self(parameters)
    if method and not (parameters and _starts_with_self(parameters)):
        raise ConfigError("Its method must take self first.")
    if method:
        parameters = parameters[1:]
    visible, injected = [], {}
    for parameter in parameters:
        if parameter.kind in VARIADIC:
            raise ConfigError(f"{parameter} has no schema. Name each parameter, or take a list or a dictionary.")
        if parameter.annotation is Parameter.empty:
            example = "Context" if parameter.name in ("ctx", "context") else "str"
            raise ConfigError(f"{parameter.name!r} has no type. Annotate it, as in `{parameter.name}: {example}`.")
        annotation = annotation_of(parameter, function)
        if kind := injected_kind(annotation):
            injected[parameter.name] = kind
        else:
            visible.append(parameter.replace(annotation=annotation))
    typed = Parameters(function, visible, docstring.parameters)
    binding = Binding(None, injected, positional_only(parameters), takes_self=method)
    arguments = dict.fromkeys((parameter.name for parameter in visible), Parameter.empty)
    return _declaration(given, typed.schema, typed.parse, binding, arguments, in_class=in_class or method)


def from_json_schema(
    schema: JsonObject, function: Callable[..., Any] | None, options: Mapping[str, Any]
) -> Declaration:
    """Declare a tool from a schema, which is kept unchanged. Checks that the function takes the declared arguments."""
    given = {"description": ""} | validate_options(options)
    if not given.get("name", "").strip():
        raise ConfigError("It has no name.")
    if not callable(function) and not (function is None and given.get("external")):
        raise ConfigError(f"It needs a function, not {function!r}. Only an external tool has none.")
    try:
        schema = plain(schema)  # a copy: the definition is pinned
    except ValueError as error:
        raise ConfigError(f"The schema is not JSON: {error}") from None
    parse, view = foreign_parser(schema), SchemaView.of(upgraded(schema))
    arguments = {name: view.defaults.get(name, Parameter.empty) for name in view.fields}
    binding = Binding(None, {})
    if function is not None and not given.get("external"):
        binding = _binding_by_name(
            "the function", function, parameters_of(function), arguments, {}, view.is_open, strict=False
        )
        if binding.names is not None and (missing := [name for name in arguments if name not in binding.names]):
            raise ConfigError(f"The function does not take {missing[0]!r}. Add that parameter, or **arguments.")
        if clash := binding.injected.keys() & arguments:
            raise ConfigError(f"{min(clash)!r} is both injected and in the schema. Rename the parameter.")
        if fixed := binding.fixed & arguments.keys():
            raise ConfigError(f"{min(fixed)!r} is both set by functools.partial and in the schema. Remove one of them.")
        binding = dataclasses.replace(binding, names=None)
    return _declaration(given, schema, parse, binding, arguments, is_open=view.is_open)


def _declaration(
    given: dict[str, Any],
    schema: JsonObject,
    parse: Callable[[JsonObject], Arguments],
    run: Binding,
    arguments: Mapping[str, Any],
    *,
    is_open: bool = False,
    in_class: bool = False,
) -> Declaration:
    address = given.get("address")
    if address is not None and address not in (names := SchemaView.of(upgraded(schema)).fields):
        raise ConfigError(f"address must name an argument, and there is no {address!r}.{_suggestion(address, names)}")
    hooks = {}
    for name in HOOKS:
        if (function := given.pop(name, None)) is None:
            continue
        inner = function.__func__ if isinstance(function, staticmethod | classmethod) else function
        parameters = parameters_of(inner)
        takes_self = isinstance(function, classmethod) or (
            in_class and any(first.name in ("self", "cls") for first in parameters[:1])
        )
        if takes_self:
            parameters = parameters[1:]
        if name == "enabled":
            binding = _enabled_binding(inner, parameters)
        else:
            binding = _binding_by_name(name, inner, parameters, arguments, run.injected, is_open)
        binding = dataclasses.replace(binding, takes_self=takes_self)
        hooks[name] = Hook(function if isinstance(function, classmethod) else inner, binding)
    return Declaration(given, schema, parse, run, hooks)


def _binding_by_name(
    role: str,
    function: Callable[..., Any],
    parameters: list[Parameter],
    arguments: Mapping[str, Any],
    shared: Mapping[str, type],
    is_open: bool,
    strict: bool = True,
) -> Binding:
    """Return the binding for a function that picks some of a tool's arguments by name.

    `arguments` has each argument's default in the schema, or `Parameter.empty`. `shared` has the parameters that are
    injected into the tool's own function. With `strict`, even a parameter with a default must be an argument.
    """
    names, injected, schema_defaults = [], {}, {}
    fallbacks: dict[str, Any] = {}
    for parameter in (parameter for parameter in parameters if parameter.kind not in VARIADIC):
        name, needed = parameter.name, parameter.default is Parameter.empty
        bare = parameter.annotation is Parameter.empty
        kind = None if name in arguments else injected_kind(annotation_of(parameter, function))
        if kind := kind or shared.get(name) or (Context if bare and name == "ctx" and name not in arguments else None):
            injected[name] = kind
            continue
        if name not in arguments and not is_open and (needed or strict):
            raise ConfigError(f"{role} takes {name!r}, which the tool does not have.{_suggestion(name, arguments)}")
        names.append(name)
        if arguments.get(name, Parameter.empty) is not Parameter.empty:
            schema_defaults[name] = arguments[name]
        elif needed:
            fallbacks[name] = None
        elif parameter.kind is Parameter.POSITIONAL_ONLY:
            fallbacks[name] = parameter.default
    takes_all = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
    return Binding(
        names=None if takes_all else tuple(names),
        injected=injected,
        positional=positional_only(parameters),
        fallbacks=fallbacks,
        schema_defaults=schema_defaults,
        fixed=fixed_keywords(function),
    )


def _enabled_binding(function: Callable[..., Any], parameters: list[Parameter]) -> Binding:
    first = [parameter for parameter in parameters[:1] if parameter.kind not in VARIADIC]
    more = [p for p in parameters[1:] if p.default is Parameter.empty and p.kind not in VARIADIC]
    kinds = [annotation_of(parameter, function) for parameter in first]
    if more or any(kind not in (Parameter.empty, Any, object) and injected_kind(kind) is not Context for kind in kinds):
        raise ConfigError("enabled is asked before there are any arguments. Take only `ctx: Context`, or nothing.")
    return Binding((), {parameter.name: Context for parameter in first}, positional_only(first))


def _suggestion(name: str, known: Collection[str]) -> str:
    return nearest(name, known) or f" Its arguments are: {', '.join(known) or 'none'}."


def _written_in_a_class(function: Callable[..., Any]) -> bool:
    holder = getattr(function, "__qualname__", "").rpartition(".")[0]
    return bool(holder) and not holder.endswith(">") and not isinstance(function, types.MethodType)


def _starts_with_self(parameters: list[Parameter]) -> bool:
    return any(first.name in ("self", "cls") or first.annotation is Parameter.empty for first in parameters[:1])
