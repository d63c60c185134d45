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
from sayso.tools.docstrings import Words, read_docstring
from sayso.tools.options import HOOKS, Behaviour, Options, checked, declaring, no_severity, snake_case

F = TypeVar("F", bound=Callable[..., Any])

MARK = "__sayso_tool__"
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
            declaration = from_function(function, name, words_of(function), {"severity": severity, **options})
        marked = _twin(function)
        setattr(marked, MARK, declaration)
        return marked

    return decorate


if TYPE_CHECKING:  # type checkers insist on the severity; at run time, leaving it out gets an error with the fix

    def tool(*, severity: Severity | str, **options: Unpack[Options]) -> Callable[[F], F]:
        """Makes a tool of a function or a method, sync or async. It stays callable as it was."""

else:
    tool = _tool
    tool.__name__ = tool.__qualname__ = "tool"
    tool.__doc__ = "Makes a tool of a function or a method, sync or async. It stays callable as it was. See `Options`."


def name_of(function: Any) -> str:
    """The name that a callable gives its tool."""
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return getattr(function, "__name__", None) or snake_case(type(function).__name__)


def words_of(function: Any) -> Words:
    """What a callable's docstring says."""
    return words_of(function.func) if isinstance(function, functools.partial) else read_docstring(function.__doc__)


def _twin(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function to put the mark on. The original may be a bound method, or be declared again with other options."""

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
        if MARK in vars(cls):  # `dataclass(slots=True)` makes the class a second time, without its keywords
            return
        with declaring(cls.__name__):
            own = {"severity": severity, **options} if severity is not None else {**options}
            merged = {k: v for base in reversed(cls.__mro__) for k, v in vars(base).get("_tool_options", {}).items()}
            checked(merged | own)
            cls._tool_options = {key: value for key, value in own.items() if key not in ("name", "description")}
            setattr(cls, MARK, _from_class(cls, merged | own) if hasattr(cls, "run") else None)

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
        """A tool from a JSON Schema. `function` gets the arguments as keywords; an external tool needs none."""
        with declaring(name):
            if severity is None:
                raise no_severity('Tool.from_schema(..., severity="...")')
            given = {"name": name, "description": description, "severity": severity, **options}
            return from_json_schema(schema, function, given).operation(function, function)


def _from_class(cls: type[Tool], options: dict[str, Any]) -> Declaration:
    if "severity" not in options:
        raise no_severity(f'class {cls.__name__}(Tool, severity="...")')
    for key in ("requires_approval", "untrusted", "external"):  # ignoring one of these would be unsafe
        if getattr(cls, key, None) is True and not options.get(key):
            raise ConfigError(f"{key} is a class keyword: write class {cls.__name__}(Tool, {key}=True, ...).")
    for hook in HOOKS:
        if hasattr(cls, hook) and (hook in vars(cls) or hook not in options):
            options[hook] = inspect.getattr_static(cls, hook)
    run = inspect.getattr_static(cls, "run")
    function = getattr(cls, "run")  # noqa: B009 (the base class has none)
    on_class, on_run = read_docstring(cls.__doc__), words_of(function)
    words = Words(on_class.description or on_run.description, {**on_class.parameters, **on_run.parameters})
    method = inspect.isfunction(run)
    return from_function(function, snake_case(cls.__name__), words, options, method=method)
