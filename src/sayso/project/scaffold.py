"""Writing a new project, tool or plugin from the templates. No file that exists is ever overwritten."""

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
    wanted = {
        PROJECT_FILE: _filled("sayso.toml", model=tomlkit.string(model).as_string()),
        "tools/text.py": _filled("text.py"),
        "tests/test_text.py": _filled("test_text.py"),
    }
    return _write(folder, wanted, {"conftest.py": _filled("conftest.py"), ".gitignore": _filled("gitignore")})


def new_tool(project: Project, name: str, agent: str | None = None) -> list[Path]:
    """Writes a tool and its test, as a source of the same name. No agent's `tools` change but those of `agent`."""
    _require_name("tool", name)
    if name in project.kinds:
        raise ConfigError(f"{project.file} already has a source or plugin named {name!r}. Choose another name.")
    for operation in project.runtime.catalog.operations.values():
        if operation.name == name:
            raise ConfigError(f"The project already has the tool {operation.full_name}. Choose another name.")
    if agent and agent not in project.agents.declared:
        project.agents[agent]  # which raises if there is none
        raise ConfigError(f"The agent {agent!r} was made in the UI. Switch the tool on for it there.")
    home = "toolbox" if (project.folder / "tools.py").exists() or (project.folder / "tools").is_file() else "tools"
    module = f"the_{name}_tool" if re.search("^test_|_test$|^conftest$", name) else name  # pytest collects such files
    tool, test = _tool_and_test(name, f"{home}.{module}")
    edited = _registered(project.file, name, f"{home}/{module}.py", agent)
    wanted = {f"{home}/{module}.py": tool, f"tests/test_{name}.py": test}
    written = _write(project.folder, wanted, {"conftest.py": _filled("conftest.py")})
    try:
        _replace(project.file, edited)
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
    words = {"name": name, "package": package, "distribution": package.replace("_", "-").rstrip("-")}
    wanted = {
        "pyproject.toml": _filled("plugin.toml", **words),
        "README.md": _filled("plugin.md", **words),
        f"{package}/__init__.py": tool,
        f"tests/test_{name}.py": test,
    }
    return _write(parent / name, wanted, {".gitignore": _filled("gitignore")})


def _require_name(kind: str, name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
        tidied = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
        hint = f" Try {tidied}." if re.fullmatch(r"[a-z]\w{0,63}", tidied) else ""
        raise ConfigError(
            f"A {kind}'s name is up to 64 of a-z, 0-9 and '_', starting with a letter, not {name!r}.{hint}"
        )
    if keyword.iskeyword(name) or name in (LOCAL, OWN):
        raise ConfigError(
            f"The name {name!r} is kept by {'Python' if keyword.iskeyword(name) else 'Sayso'}. Choose another."
        )


def _tool_and_test(name: str, module: str) -> tuple[str, str]:
    words = {"name": name, "settings": f"{name.title().replace('_', '')}Settings"}
    called = f"run_{name}" if name.startswith("test") else name  # or pytest would take the tool for a test
    imported = name if called == name else f"{name} as {called}"
    return _filled("tool.py", **words), _filled(
        "test_tool.py", **words, module=module, imported=imported, called=called
    )


def _filled(template: str, /, **words: str) -> str:
    return Template(files("sayso.project").joinpath("templates", f"{template}.txt").read_text("utf-8")).substitute(
        words
    )


def _write(folder: Path, wanted: Mapping[str, str], unless_there: Mapping[str, str]) -> list[Path]:
    for name in wanted:
        if os.path.lexists(folder / name):
            raise ConfigError(f"{folder / name} exists already, so nothing was written.")
    texts = {folder / name: text for name, text in {**wanted, **unless_there}.items()}
    new = [file for file in texts if not os.path.lexists(file)]
    for file in new:
        file.parent.mkdir(parents=True, exist_ok=True)
    for file in new:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(texts[file])
    return new


def _registered(file: Path, name: str, module: str, agent: str | None) -> bytes:
    """The project's file with the new source. Its comments, byte order mark and line ends stay."""
    saved = file.read_bytes().decode() if file.exists() else ""
    mark = "\ufeff" * saved.startswith("\ufeff")
    line_end = next(iter(re.findall(r"\r\n?|\n", saved)), "\n")
    before = text = re.sub(r"\r\n?", "\n", saved.removeprefix(mark))
    if agent:
        text = _given_to(agent, f"{name}.{name}", text)
    gap = "" if not text or text.endswith("\n\n") else "\n" if text.endswith("\n") else "\n\n"
    after = f'{text}{gap}[sources.{name}]\nkind = "python"\nmodule = "{module}"\n'
    try:
        tomllib.loads(after)
    except tomllib.TOMLDecodeError:  # `sources` is an inline table, to which no later line may add
        document, source = tomlkit.parse(text), tomlkit.inline_table()
        source.update(kind="python", module=module)
        document["sources"][name] = source
        after = document.as_string()
    kept, new = (saved, after[len(before) :]) if after.startswith(before) else (mark, after)
    return (kept + new.replace("\n", line_end)).encode()


def _given_to(agent: str, tool: str, text: str) -> str:
    document = tomlkit.parse(text)
    table = document["agents"][agent]
    tools = table.get("tools")
    if isinstance(tools, list):
        tools.append(tool)
    else:
        table["tools"] = [tool] if tools is None else [str(tools), tool]
    return document.as_string()


def _replace(file: Path, content: bytes) -> None:
    """A full disk must not cost the file that was there."""
    file = file.resolve()
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        draft.write_bytes(content)
        if file.exists():
            shutil.copymode(file, draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
