"""A tool that has been read and checked, and the `Operation` that it becomes."""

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
from sayso.schema.view import SchemaView
from sayso.tools.docstrings import Words
from sayso.tools.foreign import foreign_parser
from sayso.tools.options import HOOKS, checked, python_name
from sayso.tools.parameters import Parameters
from sayso.tools.signature import VARIADIC, Plan, annotation_of, injected_kind, parameters_of, positional_only


@dataclass(frozen=True)
class Hook:
    """`describe_action`, `reconcile` or `enabled`."""

    function: Any
    plan: Plan

    def bound(self, owner: object) -> Callable[[Invocation], Awaitable[Any]]:
        """Calls the function, as a method of the owner if it is one."""
        function = self.function
        if isinstance(function, classmethod):
            function = function.__get__(None, owner if isinstance(owner, type) else type(owner))
        elif self.plan.takes_self:
            function = types.MethodType(function, owner)
        return lambda invocation: call_any(self.plan.bind(function, invocation))


@dataclass(frozen=True)
class Declaration:
    """All that is known about a tool before there is an instance to run it on."""

    options: Mapping[str, Any]
    """Fields of the Operation, as they are."""
    schema: JsonObject
    parse: Callable[[JsonObject], Arguments]
    plan: Plan
    hooks: Mapping[str, Hook]

    def operation(self, function: Callable[..., Any] | None, origin: object, owner: object = None) -> Operation:
        """The tool that runs this function, which is already bound if it is a method."""
        plan, external = self.plan, self.options.get("external")

        async def run(invocation: Invocation) -> Any:
            if external or function is None:
                raise ConfigError(f"Tool {self.options['name']} is external: submit its result instead of running it.")
            return await call_any(plan.bind(function, invocation), "tool")

        hooks = {name: _ADAPTERS[name](hook.bound(owner)) for name, hook in self.hooks.items()}
        kinds = [kind for p in (plan, *(hook.plan for hook in self.hooks.values())) for kind in p.injected.values()]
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
    function: Callable[..., Any], name: str, words: Words, options: Mapping[str, Any], *, method: bool | None = None
) -> Declaration:
    """Reads a signature. `method` says whether the first parameter is the instance; None goes by its looks."""
    given = {"name": name, "description": words.description} | checked(options)
    python_name(given["name"])
    parameters = parameters_of(function)
    owned = method is not None
    if method is None:
        method = _written_in_a_class(function) and _starts_with_self(parameters)
    if method and not (parameters and _starts_with_self(parameters)):
        raise ConfigError("Its method must take self first.")
    parameters = parameters[method:]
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
    typed = Parameters(function, visible, words.parameters)
    plan = Plan(None, injected, positional_only(parameters), takes_self=method)
    arguments = dict.fromkeys(parameter.name for parameter in visible)
    return _declared(given, typed.schema, typed.parse, plan, arguments, owned=owned or method)


def from_json_schema(
    schema: JsonObject, function: Callable[..., Any] | None, options: Mapping[str, Any]
) -> Declaration:
    """Takes the schema as it is, and checks that the function takes what the schema declares."""
    given = {"description": ""} | checked(options)
    if not given.get("name", "").strip():
        raise ConfigError("It has no name.")
    if not callable(function) and not (function is None and given.get("external")):
        raise ConfigError(f"It needs a function, not {function!r}. Only an external tool has none.")
    try:
        schema = plain(schema)  # a copy: the definition is pinned
    except ValueError as error:
        raise ConfigError(f"The schema is not JSON: {error}") from None
    parse, view = foreign_parser(schema), SchemaView.of(schema)
    arguments = {name: view.defaults.get(name) for name in view.fields}
    plan = Plan(None, {})
    if function is not None and not given.get("external"):
        plan = _plan("the function", function, parameters_of(function), arguments, {}, view.is_open, strict=False)
        if plan.names is not None and (missing := [name for name in arguments if name not in plan.names]):
            raise ConfigError(f"The function does not take {missing[0]!r}. Add that parameter, or **arguments.")
        if clash := plan.injected.keys() & arguments:
            raise ConfigError(f"{min(clash)!r} is both injected and in the schema. Rename the parameter.")
        plan = dataclasses.replace(plan, names=None)
    return _declared(given, schema, parse, plan, arguments, any_name=view.is_open)


def _declared(
    given: dict[str, Any],
    schema: JsonObject,
    parse: Callable[[JsonObject], Arguments],
    run: Plan,
    arguments: Mapping[str, Any],
    *,
    any_name: bool = False,
    owned: bool = False,
) -> Declaration:
    if (address := given.get("address")) is not None and address not in (names := SchemaView.of(schema).fields):
        raise ConfigError(f"address must name an argument, and there is no {address!r}.{_choices(address, names)}")
    hooks = {}
    for name in HOOKS:
        if (function := given.pop(name, None)) is None:
            continue
        inner = function.__func__ if isinstance(function, staticmethod | classmethod) else function
        parameters = parameters_of(inner)
        takes_self = isinstance(function, classmethod) or (
            owned and any(first.name in ("self", "cls") for first in parameters[:1])
        )
        if name == "enabled":
            plan = _predicate_plan(inner, parameters[takes_self:])
        else:
            plan = _plan(name, inner, parameters[takes_self:], arguments, run.injected, any_name)
        plan = dataclasses.replace(plan, takes_self=takes_self)
        hooks[name] = Hook(function if isinstance(function, classmethod) else inner, plan)
    return Declaration(given, schema, parse, run, hooks)


def _plan(
    role: str,
    function: Callable[..., Any],
    parameters: list[Parameter],
    arguments: Mapping[str, Any],
    shared: Mapping[str, type],
    any_name: bool,
    strict: bool = True,
) -> Plan:
    """For a function that picks arguments by name. `arguments` has the value of each for when it is left out."""
    names, injected, fallbacks = [], {}, {}
    for parameter in (parameter for parameter in parameters if parameter.kind not in VARIADIC):
        name, needed = parameter.name, parameter.default is Parameter.empty
        bare = parameter.annotation is Parameter.empty
        kind = None if name in arguments else injected_kind(annotation_of(parameter, function))
        if kind := kind or shared.get(name) or (Context if bare and name == "ctx" and name not in arguments else None):
            injected[name] = kind
            continue
        if name not in arguments and not any_name and (needed or strict):
            raise ConfigError(f"{role} takes {name!r}, which the tool does not have.{_choices(name, arguments)}")
        names.append(name)
        if needed or arguments.get(name) is not None:  # the schema's default is the one that policy judged
            fallbacks[name] = arguments.get(name)
        elif parameter.kind is Parameter.POSITIONAL_ONLY:
            fallbacks[name] = parameter.default
    takes_all = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
    return Plan(None if takes_all else tuple(names), injected, positional_only(parameters), fallbacks)


def _predicate_plan(function: Callable[..., Any], parameters: list[Parameter]) -> Plan:
    first = [parameter for parameter in parameters[:1] if parameter.kind not in VARIADIC]
    more = [p for p in parameters[1:] if p.default is Parameter.empty and p.kind not in VARIADIC]
    kinds = [annotation_of(parameter, function) for parameter in first]
    if more or any(kind not in (Parameter.empty, Any, object) and injected_kind(kind) is not Context for kind in kinds):
        raise ConfigError("enabled is asked before there are any arguments. Take only `ctx: Context`, or nothing.")
    return Plan((), {parameter.name: Context for parameter in first}, positional_only(first))


def _choices(name: str, known: Collection[str]) -> str:
    return nearest(name, known) or f" Its arguments are: {', '.join(known) or 'none'}."


def _written_in_a_class(function: Callable[..., Any]) -> bool:
    holder = getattr(function, "__qualname__", "").rpartition(".")[0]
    return bool(holder) and not holder.endswith(">") and not isinstance(function, types.MethodType)


def _starts_with_self(parameters: list[Parameter]) -> bool:
    return any(first.name in ("self", "cls") or first.annotation is Parameter.empty for first in parameters[:1])
