"""The built-in tools as a source."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sayso.core.errors import ConfigError, nearest
from sayso.core.operation import Invocation, Operation
from sayso.core.protected import protect
from sayso.core.settings import Reveal, Settings
from sayso.sources.builtin.addresses import AllowedHosts
from sayso.sources.builtin.calculator import calculate
from sayso.sources.builtin.clock import current_time
from sayso.sources.builtin.files import FileSettings, delete_file, list_files, overwrite_file, read_file, write_file
from sayso.sources.builtin.question import ask_user
from sayso.sources.builtin.root import PRIVATE_NAMES
from sayso.sources.builtin.web import UrlSettings, read_url
from sayso.tools import operations_of

_TOOLS = (current_time, calculate, ask_user, list_files, read_file, write_file, overwrite_file, delete_file, read_url)


class BuiltinSource:
    """Offers the built-in tools, or those named in `tools`.

    `root` and `allow_hosts` are the defaults for the settings of the same names. A root is relative to `folder`.
    """

    def __init__(
        self,
        name: str,
        *,
        tools: Sequence[str] | None = None,
        root: str | Path | None = None,
        allow_hosts: Sequence[str] = (),
        folder: Path = Path(),
    ) -> None:
        self.name = name
        self._folder = Path(folder).resolve()
        self._root = self._resolve_root(str(root or ""))
        self._allow_hosts = allow_hosts if isinstance(allow_hosts, str) else " ".join(allow_hosts)
        AllowedHosts(self._allow_hosts)
        if self._root and not Path(self._root).is_dir():
            raise ConfigError(f"The root of the source {name!r}, {self._root}, is not a folder. Create it first.")
        for private in PRIVATE_NAMES:
            protect(self._folder / private)
        offered = {operation.name: operation for tool in _TOOLS for operation in operations_of(tool)}
        chosen = offered if tools is None else dict.fromkeys([tools] if isinstance(tools, str) else tools)
        for tool in chosen:
            if tool not in offered:
                raise ConfigError(
                    f"The source {name!r} names {tool!r}, which is none of the built-in tools: "
                    f"{', '.join(offered)}.{nearest(tool, offered)}"
                )
        self.loaded: Sequence[Operation] = tuple(self._with_source_settings(offered[tool]) for tool in chosen)

    async def operations(self, reveal: Reveal) -> Sequence[Operation]:
        """The tools, which never change."""
        return self.loaded

    async def aclose(self) -> None:
        """There is nothing to close."""

    def _with_source_settings(self, operation: Operation) -> Operation:
        async def run(call: Invocation) -> Any:
            settings = {kind: self._with_defaults(call.settings.get(kind) or kind()) for kind in operation.settings}
            return await operation.run(replace(call, settings=settings))

        return replace(operation, source=self.name, run=run, fill_settings=self._with_defaults)

    def _with_defaults(self, settings: Settings) -> Settings:
        if isinstance(settings, FileSettings):
            return settings.model_copy(update={"root": self._resolve_root(settings.root) or self._root})
        if isinstance(settings, UrlSettings):
            return settings.model_copy(update={"allow_hosts": settings.allow_hosts or self._allow_hosts})
        return settings

    def _resolve_root(self, root: str) -> str:
        return str(self._folder / Path(root).expanduser()) if root.strip() else ""
