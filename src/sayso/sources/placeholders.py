"""Refusing placeholders such as `${TOKEN}`. MCP clients expand them, but Sayso would send them as text."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import PureWindowsPath

from sayso.core.errors import ConfigError
from sayso.core.settings import Credential

# ${NAME}, ${NAME:-default}, ${env:NAME}, ${input:id}, ${{ secrets.NAME }}, {env:NAME}, {file:path}, $NAME, %NAME%,
# $env:NAME and {{NAME}}
_PLACEHOLDER = re.compile(
    r"\$\{\{?\s*(?:(?P<kind>[A-Za-z_]+)(?::(?![-=?+])|\.))?(?P<braced>[A-Za-z_][\w.-]*)[^{}]*\}\}?"
    r"|\{(?P<bare_kind>env|file):(?P<bare>[^{}\s]+)\}"
    r"|\$(?i:env):(?P<powershell>[A-Za-z_]\w*)|\{\{\s*(?P<doubled>[A-Z_][A-Z0-9_]*)\s*\}\}"
    r"|(?<![^\s=:])(?:\$(?P<dollar>[A-Z_][A-Z0-9_]*)|%(?P<percent>[A-Z_][A-Z0-9_]*)%)(?![^\s:/\\])"
)
_SHELLS = {"sh", "ash", "bash", "dash", "fish", "zsh", "pwsh", "powershell"}
_INTERPRETERS = {"node", "bun", "deno", "python", "python3", "perl", "ruby"}
_NO_REFERENCES = 'Write the value itself, or pass it in `env` or `headers` as { env = "NAME" } or { secret = "NAME" }.'


def check_credentials(source: str, key: str, credentials: Mapping[str, Credential]) -> None:
    """Raises ConfigError, with the reference that was meant, for a placeholder in `env` or `headers`."""
    for name, value in credentials.items():
        for text in map(str, value.values() if isinstance(value, Mapping) else [value]):
            if found := _PLACEHOLDER.search(text):
                raise _refusal(source, f"{key}.{name}", found, _reference_for(name, found))


def check_text(source: str, key: str, text: str) -> None:
    """Raises ConfigError for a placeholder in a key that takes no references."""
    if found := _PLACEHOLDER.search(text):
        raise _refusal(source, key, found, _NO_REFERENCES)


def check_arguments(source: str, command: str, args: Sequence[str], env: Collection[str]) -> None:
    """Like `check_text`, but allows what the child expands itself: a script's variables, or those listed in `env`."""
    programs, before = {_program(command)}, ""
    for argument in map(str, args):
        is_script = programs & _SHELLS or (programs & _INTERPRETERS and before in ("-c", "-e", "--eval"))
        for found in _PLACEHOLDER.finditer(argument):
            kind, variable = _meaning(found)
            if kind:
                expanded = is_script and (kind not in ("env", "input") or programs & {"pwsh", "powershell"})
            else:  # mcp-remote expands its arguments from its environment, and `docker -e` does not
                by_cmd = found["percent"] and "cmd" in programs
                expanded = is_script or by_cmd or (variable in env and before not in ("-e", "--env"))
            if not expanded:
                by_child = "" if kind else f" If the child expands it itself, list {variable} in `env`."
                raise _refusal(source, "args", found, _NO_REFERENCES + by_child)
        programs.add(_program(argument))
        before = argument


def _reference_for(name: str, found: re.Match[str]) -> str:
    """Returns a sentence that says what to write in place of the placeholder."""
    kind, variable = _meaning(found)
    before = found.string[: found.start()]  # quoted only if it cannot be part of a secret
    shown = before if before in ("Bearer ", "Basic ", "token ") else "..."
    prefix = f', prefix = "{shown}"' if before else ""
    if found.end() < len(found.string):  # a reference has a prefix, but nothing can follow it
        return f'Write the value itself, or put all of it in a variable and write {name} = {{ env = "NAME" }}.'
    if kind in ("input", "inputs", "user_config", "secrets", "file"):
        secret = name.lower() if kind == "file" else variable
        return f'Write {name} = {{ secret = "{secret}"{prefix} }}, and run: sayso secrets set {secret}'
    if kind == "env" or variable.isupper() or variable.islower():
        return f'Write {name} = {{ env = "{variable}"{prefix} }}.'
    return "Write the value itself."  # such as for ${workspaceFolder}


def _program(path: str) -> str:
    return PureWindowsPath(path).stem.lower()


def _meaning(found: re.Match[str]) -> tuple[str, str]:
    """The placeholder's kind, if it names one, and its variable."""
    if found["powershell"]:
        return "env", found["powershell"]
    kind = found["kind"] or found["bare_kind"] or ""
    return kind, found["braced"] or found["bare"] or found["dollar"] or found["percent"] or found["doubled"]


def _refusal(source: str, key: str, found: re.Match[str], right: str) -> ConfigError:
    shown = re.sub(r"^(\$\{\w+(?::-|:?[=?+])).+", r"\1...}", found[0])  # a default may be a secret
    return ConfigError(
        f"`{key}` of the source {source!r} has the placeholder {shown}, which Sayso does not expand. {right}"
    )
