"""Importing a project's modules so that they cannot clash with those of another project in the same process.

A module keeps its own name if that is free, so an application that imports it shares its state. Otherwise it gets a
unique name, and the project's `import` statements are redirected to that name, including those inside functions.
"""

import builtins
import importlib.util
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from sayso.core.json import fingerprint
from sayso.core.protected import protect

_lock = threading.RLock()


class Importer:
    """Imports from a project's folder, and from the folder of a module that was named by its file."""

    def __init__(self, folder: Path, beside: Path | None = None) -> None:
        self.folder = folder
        self._roots = [beside or folder, folder]
        self._names: dict[str, str] = {}
        self.builtins = {**vars(builtins), "__import__": self._import}

    def load(self, name: str, file: Path | None = None) -> ModuleType:
        """Imports a module by its dotted name or its file. A module that was edited meanwhile is reloaded."""
        with _lock:
            if _Finder not in sys.meta_path:
                sys.meta_path.insert(0, _Finder)
            _forget_if_edited(self.folder)
            importlib.invalidate_caches()
            # Last, so that a project's `email.py` shadows nothing. It serves importlib and child processes.
            sys.path += [root for root in dict.fromkeys(map(str, self._roots)) if root not in sys.path]
            top, dot, rest = name.partition(".")
            if place := file or self._place(top):
                return importlib.import_module(self._claim(top, place) + dot + rest)
            if top in _claims:
                raise ModuleNotFoundError(f"No module named {top!r}", name=top)
            return importlib.import_module(name)

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        top, dot, rest = name.partition(".")
        if level == 0 and top not in sys.stdlib_module_names:
            if top not in self._names:
                place = self._place(top)
                self._names[top] = self._claim(top, place) if place else top
            name = self._names[top] + dot + rest
        return builtins.__import__(name, globals, locals, fromlist, level)

    def _place(self, top: str) -> Path | None:
        """Returns the project's file or folder of this name. None if an installed package has the name."""
        found = _importable(top)
        if found and found.has_location and top not in _claims and "site-packages" in Path(str(found.origin)).parts:
            return None
        for root in self._roots:
            for file in (root / top / "__init__.py", root / f"{top}.py"):
                if file.is_file():
                    return file
        if found is None or found.origin is None or top in _claims:
            return next((root / top for root in self._roots if any((root / top).glob("**/*.py"))), None)
        return None

    def _claim(self, top: str, place: Path) -> str:
        """Reserves and returns the name under which the module at this path is imported."""
        for name, claim in list(_claims.items()):
            if claim.place == place:
                return name
        found = _importable(top)
        where = found and (found.origin or next(iter(found.submodule_search_locations or ()), None))
        name = top if where and Path(where).resolve() == place.resolve() else f"{top}_{fingerprint(str(place))[:8]}"
        _claims[name] = _ModuleClaim(place, self)
        return name


@dataclass(frozen=True)
class _ModuleClaim:
    place: Path
    importer: Importer


_claims: dict[str, _ModuleClaim] = {}
_sources: dict[str, tuple[Path, bytes]] = {}


def _importable(top: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(top)
    except ValueError:  # it is in sys.modules, without a spec
        return ModuleSpec(top, None, origin="unknown")


def _forget_if_edited(folder: Path) -> None:
    """Unloads all of a project's modules if one was edited, since the others hold objects from that file."""
    tops = {name for name, claim in _claims.items() if claim.importer.folder == folder}
    loaded = {name: source for name, source in _sources.items() if name.partition(".")[0] in tops}
    if any(not file.is_file() or file.read_bytes() != source for file, source in loaded.values()):
        for name in loaded:
            del _sources[name]
            sys.modules.pop(name, None)
        for name in list(sys.modules):
            if name.partition(".")[0] in tops and getattr(sys.modules[name], "__file__", None) is None:
                del sys.modules[name]  # a folder without __init__.py holds its old modules as attributes


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Cached bytecode is matched by size and whole seconds, which misses a quick edit.
        file = Path(self.path)
        protect(file)
        _sources[fullname] = file, (source := file.read_bytes())
        return compile(source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = _claims[self.name.partition(".")[0]].importer.builtins
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if (claim := _claims.get(name.partition(".")[0])) is None:
            return None
        if "." in name:
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
                spec.loader = _Loader(name, spec.origin)
            return spec
        if claim.place.is_file():
            return importlib.util.spec_from_file_location(name, claim.place, loader=_Loader(name, str(claim.place)))
        if not claim.place.is_dir():
            return None
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(claim.place)]
        return spec
