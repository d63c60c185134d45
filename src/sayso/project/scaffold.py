"""Writing a new project, tool or plugin from the templates. An existing file is never overwritten."""

import keyword
import os
import re
import shutil
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template

import tomlkit

from sayso.core.errors import ConfigError
from sayso.core.operation import LOCAL
from sayso.models import open_model
from sayso.project.project import Project
from sayso.runtime.toolbox import OWN
from sayso.store.locations import PROJECT_FILE

LOCAL_MODEL = "local:granite-350m"


def new_project(folder: Path, model: str = LOCAL_MODEL) -> list[Path]:
    """Writes a project with one agent, one tool and its test. Returns the files."""
    open_model(model)
    required = {
        PROJECT_FILE: _render("sayso.toml", model=tomlkit.string(model).as_string()),
        "tools/text.py": _render("text.py"),
        "tests/test_text.py": _render("test_text.py"),
    }
    return _write(folder, required, {"conftest.py": _render("conftest.py"), ".gitignore": _render("gitignore")})


def new_tool(project: Project, name: str, agent: str | None = None) -> list[Path]:
    """Writes a tool and its test, and declares a source of the same name. Returns the files.

    If `agent` is given, the tool is added to that agent's `tools`.
    """
    _require_name("tool", name)
    if name in project.kinds:
        raise ConfigError(f"{project.file} already has a source or plugin named {name!r}. Choose another name.")
    for operation in project.runtime.catalog.operations.values():
        if operation.name == name:
            raise ConfigError(f"The project already has the tool {operation.full_name}. Choose another name.")
    if agent and agent not in project.agents.declared:
        project.agents[agent]  # raises if there is no such agent
        raise ConfigError(f"The agent {agent!r} was made in the UI. Switch the tool on for it there.")
    package = "toolbox" if (project.folder / "tools.py").exists() or (project.folder / "tools").is_file() else "tools"
    module = f"the_{name}_tool" if re.search("^test_|_test$|^conftest$", name) else name  # pytest collects such files
    tool, test = _tool_and_test(name, f"{package}.{module}")
    edited = _with_source(project.file, name, f"{package}/{module}.py", agent)
    required = {f"{package}/{module}.py": tool, f"tests/test_{name}.py": test}
    written = _write(project.folder, required, {"conftest.py": _render("conftest.py")})
    try:
        _replace_file(project.file, edited)
    except OSError:
        for file in written:
            file.unlink()
        raise
    return written


def new_plugin(parent: Path, name: str) -> list[Path]:
    """Writes an installable package, `sayso-NAME`, with one tool and its test, in the folder NAME."""
    _require_name("plugin", name)
    package = f"sayso_{name}"
    tool, test = _tool_and_test(name, package)
    values = {"name": name, "package": package, "distribution": package.replace("_", "-").rstrip("-")}
    required = {
        "pyproject.toml": _render("plugin.toml", **values),
        "README.md": _render("plugin.md", **values),
        f"{package}/__init__.py": tool,
        f"tests/test_{name}.py": test,
    }
    return _write(parent / name, required, {".gitignore": _render("gitignore")})


def _require_name(kind: str, name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
        suggestion = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
        hint = f" Try {suggestion}." if re.fullmatch(r"[a-z]\w{0,63}", suggestion) else ""
        raise ConfigError(
            f"A {kind}'s name is up to 64 of a-z, 0-9 and '_', starting with a letter, not {name!r}.{hint}"
        )
    if keyword.iskeyword(name) or name in (LOCAL, OWN):
        raise ConfigError(
            f"The name {name!r} is reserved by {'Python' if keyword.iskeyword(name) else 'Sayso'}. Choose another."
        )


def _tool_and_test(name: str, module: str) -> tuple[str, str]:
    """Returns the source code of a new tool, and of its test."""
    values = {"name": name, "settings": f"{name.title().replace('_', '')}Settings"}
    called = f"run_{name}" if name.startswith("test") else name  # or pytest would take the tool for a test
    imported = name if called == name else f"{name} as {called}"
    return _render("tool.py", **values), _render(
        "test_tool.py", **values, module=module, imported=imported, called=called
    )


def _render(template: str, /, **values: str) -> str:
    """Returns the template's text, with its placeholders replaced by the values."""
    text = files("sayso.project").joinpath("templates", f"{template}.txt").read_text("utf-8")
    return Template(text).substitute(values)


def _write(folder: Path, required: Mapping[str, str], optional: Mapping[str, str]) -> list[Path]:
    """Writes the files, and returns those that it wrote.

    If a `required` file exists, nothing is written. An `optional` file that exists is skipped.
    """
    for name in required:
        if os.path.lexists(folder / name):
            raise ConfigError(f"{folder / name} exists already, so nothing was written.")
    texts = {folder / name: text for name, text in {**required, **optional}.items()}
    new = [file for file in texts if not os.path.lexists(file)]
    for file in new:
        file.parent.mkdir(parents=True, exist_ok=True)
    for file in new:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(texts[file])
    return new


def _with_source(file: Path, name: str, module: str, agent: str | None) -> bytes:
    """Returns the content of `sayso.toml` with the source added. Comments, byte order mark and line ends are kept."""
    saved = file.read_bytes().decode() if file.exists() else ""
    bom = "\ufeff" if saved.startswith("\ufeff") else ""
    line_end = next(iter(re.findall(r"\r\n?|\n", saved)), "\n")
    before = text = re.sub(r"\r\n?", "\n", saved.removeprefix(bom))
    if agent:
        text = _with_agent_tool(agent, f"{name}.{name}", text)
    gap = "" if not text or text.endswith("\n\n") else "\n" if text.endswith("\n") else "\n\n"
    after = f'{text}{gap}[sources.{name}]\nkind = "python"\nmodule = "{module}"\n'
    try:
        tomllib.loads(after)
    except tomllib.TOMLDecodeError:  # `sources` is an inline table, to which no later line may add
        document, source = tomlkit.parse(text), tomlkit.inline_table()
        source.update(kind="python", module=module)
        document["sources"][name] = source
        after = document.as_string()
    kept, new = (saved, after[len(before) :]) if after.startswith(before) else (bom, after)
    return (kept + new.replace("\n", line_end)).encode()


def _with_agent_tool(agent: str, tool: str, text: str) -> str:
    """Returns the TOML text with the tool added to the agent's `tools`."""
    document = tomlkit.parse(text)
    table = document["agents"][agent]
    tools = table.get("tools")
    if isinstance(tools, list):
        tools.append(tool)
    else:
        table["tools"] = [tool] if tools is None else [str(tools), tool]
    return document.as_string()


def _replace_file(file: Path, content: bytes) -> None:
    """Replaces the file atomically, so that a full disk cannot destroy the old content."""
    file = file.resolve()
    temporary = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        temporary.write_bytes(content)
        if file.exists():
            shutil.copymode(file, temporary)
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)
