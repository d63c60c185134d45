"""The ways to declare a tool: `@tool`, a `Tool` class, and `Tool.from_schema`."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, Unpack

from sayso.core.errors import ConfigError
from sayso.core.json import JsonObject
from sayso.core.operation import Operation
from sayso.core.values import Severity
from sayso.tools.declaration import Declaration, from_function, from_json_schema
from sayso.tools.docstrings import Docstring, read_docstring
from sayso.tools.options import HOOKS, Behaviour, Options, declaring, no_severity, snake_case, validate_options

F = TypeVar("F", bound=Callable[..., Any])

DECLARATION_ATTRIBUTE = "__sayso_tool__"
"""The attribute that holds a function's or a class's Declaration."""

_DECORATE = '@tool(severity="...")'


def _tool(misplaced: Any = None, /, *, severity: Any = None, **options: Any) -> Callable[[Any], Any]:
    if misplaced is not None:
        with declaring(getattr(misplaced, "__name__", repr(misplaced))):
            raise no_severity(_DECORATE)

    def decorate(function: Any) -> Any:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(decorate(function.__func__))
        with declaring(name := name_of(function)):
            if isinstance(function, type) or not callable(function):
                raise ConfigError('@tool is for functions. For a class, write class Name(Tool, severity="...").')
            if severity is None:
                raise no_severity(_DECORATE)
            declaration = from_function(function, name, docstring_of(function), {"severity": severity, **options})
        declared = _wrapper(function)
        setattr(declared, DECLARATION_ATTRIBUTE, declaration)
        return declared

    return decorate


def tool(*, severity: Severity | str, **options: Unpack[Options]) -> Callable[[F], F]:
    """Declare a function or a method, sync or async, as a tool. It can still be called directly."""
    return _tool(severity=severity, **options)


if not TYPE_CHECKING:  # Type checkers and `help` insist on the severity. A call without it gets an error with the fix.
    tool = functools.wraps(tool)(_tool)


def name_of(function: Any) -> str:
    """Return the default tool name for a callable."""
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return getattr(function, "__name__", None) or snake_case(type(function).__name__)


def docstring_of(function: Any) -> Docstring:
    """Return a callable's parsed docstring."""
    return docstring_of(function.func) if isinstance(function, functools.partial) else read_docstring(function.__doc__)


def _wrapper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a new function to hold the declaration.

    The original cannot hold it: it may be a bound method, or be declared again with other options.
    """

    def call(*args: Any, **keywords: Any) -> Any:
        return function(*args, **keywords)

    async def acall(*args: Any, **keywords: Any) -> Any:
        return await function(*args, **keywords)

    return functools.wraps(function)(acall if inspect.iscoroutinefunction(function) else call)


class Tool:
    """A tool as a class: `class Refund(Tool, severity="destructive")`, with a `run` method.

    The class keywords are the options of `tool`. `describe_action`, `enabled` and `reconcile` may be methods.
    A subclass inherits the options, but not the name or the description. A class without `run` is only a base.
    """

    __slots__ = ()
    _tool_options: ClassVar[Mapping[str, Any]] = {}

    def __init_subclass__(cls, *, severity: Severity | str | None = None, **options: Unpack[Options]) -> None:
        super().__init_subclass__()
        # `dataclass(slots=True)` makes the class a second time, without its keywords
        if DECLARATION_ATTRIBUTE in vars(cls):
            return
        with declaring(cls.__name__):
            own = {"severity": severity, **options} if severity is not None else {**options}
            merged = {k: v for base in reversed(cls.__mro__) for k, v in vars(base).get("_tool_options", {}).items()}
            validate_options(merged | own)
            cls._tool_options = {key: value for key, value in own.items() if key not in ("name", "description")}
            setattr(cls, DECLARATION_ATTRIBUTE, _from_class(cls, merged | own) if hasattr(cls, "run") else None)

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        schema: JsonObject,
        function: Callable[..., Any] | None = None,
        *,
        severity: Severity | str | None = None,
        **options: Unpack[Behaviour],
    ) -> Operation:
        """Return a tool with a JSON Schema. `function` gets the arguments as keywords; an external tool needs none."""
        with declaring(name):
            if severity is None:
                raise no_severity('Tool.from_schema(..., severity="...")')
            given = {"name": name, "description": description, "severity": severity, **options}
            return from_json_schema(schema, function, given).operation(function, function)


def _from_class(cls: type[Tool], options: dict[str, Any]) -> Declaration:
    if "severity" not in options:
        raise no_severity(f'class {cls.__name__}(Tool, severity="...")')
    _reject_options_as_attributes(cls, options)
    for hook in HOOKS:
        if _nearest_is_a_method(cls, hook):
            options[hook] = inspect.getattr_static(cls, hook)
    run = inspect.getattr_static(cls, "run")
    function = getattr(cls, "run")  # noqa: B009 (the base class has none)
    on_class, on_run = read_docstring(cls.__doc__), docstring_of(function)
    docstring = Docstring(on_class.description or on_run.description, {**on_class.parameters, **on_run.parameters})
    method = inspect.isfunction(run)
    return from_function(function, snake_case(cls.__name__), docstring, options, method=method)


def _nearest_is_a_method(cls: type[Tool], hook: str) -> bool:
    """Whether the nearest class that defines the hook defines it as a method, rather than as a class keyword."""
    for base in cls.__mro__:
        if hook in vars(base):
            return True
        if hook in vars(base).get("_tool_options", ()):
            return False
    return False


def _reject_options_as_attributes(cls: type[Tool], options: Mapping[str, Any]) -> None:
    """Raise ConfigError for a class attribute that looks like a stricter option. Ignoring it would be unsafe."""
    stricter: dict[str, list[Any]] = {
        key: [True] for key in ("requires_approval", "untrusted", "external") if not options.get(key)
    }
    stricter["severity"] = [str(each) for each in Severity if each.rank > Severity(options["severity"]).rank]
    if options.get("idempotent"):
        stricter["idempotent"] = [False]
    for key, values in stricter.items():
        written = getattr(cls, key, None)
        for value in values:
            if isinstance(written, type(value)) and written == value:
                raise ConfigError(f"{key} is a class keyword: write class {cls.__name__}(Tool, {key}={value!r}, ...).")
