"""The tools of a Python module."""

import inspect
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from sayso.core.errors import ConfigError, SaysoError, nearest
from sayso.core.operation import Operation
from sayso.core.protected import protect
from sayso.core.settings import Reveal
from sayso.sources.importing import Importer
from sayso.tools import is_tool, operations_of, unclassified


class PythonSource:
    """A module's `@tool` functions, `Tool` classes and instances, and the `@tool` methods of its objects.

    `module` is a file, relative to `folder`, or an import path. The plain functions named in `functions` are offered
    too, and are denied until a rule classifies them. `untrusted=True` marks the results of all. The module is imported
    at once, and a broken one raises ConfigError.
    """

    def __init__(
        self,
        name: str,
        *,
        module: str,
        functions: Sequence[str] = (),
        untrusted: bool | None = None,
        folder: Path = Path(),
    ) -> None:
        self.name = name
        folder = Path(folder).resolve()
        try:
            imported = _import_module(str(module), folder)
            named = [functions] if isinstance(functions, str) else functions
            found = _distinct([*_declared(imported), *(op for name in named for op in _named(imported, name))])
        except (Exception, SystemExit) as error:
            raise ConfigError(f"The source {name!r} cannot load {module}: {_describe_error(error, folder)}") from error
        self.loaded: Sequence[Operation] = tuple(
            replace(operation, source=name, untrusted=operation.untrusted or bool(untrusted)) for operation in found
        )
        modules = [imported, *(inspect.getmodule(operation.origin) for operation in found)]
        files = (getattr(each, "__file__", None) for each in modules)
        self.files: Sequence[Path] = tuple(dict.fromkeys(Path(file).resolve() for file in files if file))
        for file in self.files:
            protect(file)

    async def operations(self, reveal: Reveal) -> Sequence[Operation]:
        """The tools, as they were when the module was loaded."""
        return self.loaded

    async def aclose(self) -> None:
        """There is nothing to close."""


def _import_module(module: str, folder: Path) -> ModuleType:
    if not module.endswith(".py") and all(part.isidentifier() for part in module.split(".")):
        return Importer(folder).load(module)
    file = (folder / Path(module.replace("\\", "/")).expanduser()).resolve()
    file = file / "__init__.py" if file.is_dir() else file
    if not file.is_file():
        beside = (other.name for other in file.parent.glob("*.py"))
        raise ConfigError(f"there is no file {file}.{nearest(file.name, beside)}")
    # A file in a package is imported as a part of it, so that its relative imports work.
    top, parts = file, [file.stem.replace(".", "_")]
    if file.name == "__init__.py":
        top, parts = file.parent, [file.parent.name.replace(".", "_")]
    while top.parent != folder and top.parent.name.isidentifier() and (top.parent / "__init__.py").is_file():
        top, parts = top.parent, [top.parent.name, *parts]
    return Importer(folder, top.parent).load(".".join(parts), top if top.is_file() else top / "__init__.py")


def _declared(module: ModuleType) -> Iterator[Operation]:
    members = [member for member in list(vars(module).values()) if is_tool(member)]
    classes = [member for member in members if inspect.isclass(member)]
    instantiated = {type(member) for member in members}
    bases = {base for cls in (*classes, *instantiated) for base in cls.__mro__[1:]}
    for member in members:
        if inspect.isclass(member):
            imported_to_extend = member in bases and member.__module__ != module.__name__
            if member in instantiated or imported_to_extend or inspect.isabstract(member):
                continue
        yield from operations_of(member)


def _named(module: ModuleType, name: str) -> list[Operation]:
    if (function := getattr(module, name, None)) is None:
        known = (key for key, member in vars(module).items() if inspect.isroutine(member))
        raise ConfigError(f"it has no function {name!r}.{nearest(name, known)}")
    if is_tool(function):
        return operations_of(function)
    if not callable(function) or inspect.isclass(function):
        raise ConfigError(f"{name!r} is not a function. Take it out of `functions`.")
    return [replace(unclassified(function), name=name)]  # a rule will use this name, also for an alias or a partial


def _distinct(operations: list[Operation]) -> list[Operation]:
    by_name: dict[str, Operation] = {}
    for operation in operations:
        first = by_name.setdefault(operation.name, operation)
        if first is not operation and (first.severity or first.origin is not operation.origin):
            raise ConfigError(f"two different tools are named {operation.name!r}. Give one of them another name.")
    return list(by_name.values())


def _describe_error(error: BaseException, folder: Path) -> str:
    """Describes the error in one line, with the last place in the project's own code that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames if _is_own(frame.filename, folder)]
    places = places or [(frame.filename, frame.lineno) for frame in frames if frame.name == "<module>"][:1]
    what = str(error) if isinstance(error, SaysoError) else f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, SyntaxError) and error.filename and Path(error.filename).is_file():
        places, what = [(error.filename, error.lineno)], f"{type(error).__name__}: {error.msg}"
    where = ""
    if places:
        file, line = places[-1]
        where = f"{Path(file).relative_to(folder) if _is_own(file, folder) else file}, line {line}: "
    return where + " ".join(what.split())


def _is_own(filename: str, folder: Path) -> bool:
    file = Path(filename)
    in_sayso = file.is_relative_to(Path(__file__).parent.parent)
    return file.is_relative_to(folder) and "site-packages" not in file.parts and not in_sayso
