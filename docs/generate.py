"""Writes commands.md and configuration.md from the source: `python docs/generate.py`. A test keeps them current."""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import typer

from sayso import Agent, Budget, Limits, Rule, cli, sources
from sayso.policy import Limit
from sayso.project import agents, project
from sayso.server.config import ServerConfig
from sayso.shields import SHIELDS

NOTICE = "<!-- Written by docs/generate.py. Change that or the source, then run it. -->"

COMMANDS = """\
Commands find `sayso.toml` in the current folder or above it. They act as an admin, and what they decide or change is
recorded under the system user's name.

| Exit status | Meaning |
|---|---|
| 0 | Done. A decision is done once it is stored. |
| 1 | Failed or refused: a run that failed or was cancelled, a call that is not `ok`, arguments that do not fit their \
tool, a second decision, a store or source that cannot be reached, a worklog that does not verify. |
| 2 | A wrong command or configuration: an unknown option, name or id, a broken `sayso.toml`, a missing key, an error \
from `sayso check`. |
| 3 | Waiting for someone: an approval, an answer, an external result or an unknown outcome. |
| 130, 141 | Ctrl-C, and an output pipe that was closed. |

- **`--json`**, after the command, prints one JSON value on standard output. Whatever a tool prints then goes to
  standard error, and nothing asks for a decision. An error prints no JSON, but a run or call that failed does.
- **Errors** are one line on standard error, where hints go too. `SAYSO_DEBUG=1` adds the traceback.
- **With no terminal**, nothing prompts. A secret is then read from standard input.
- **Text stays text.** Escape sequences and characters that reorder text are shown as `\\u001b` and the like. `--json`
  has the exact values. Times are local, and ids are never cut.
- **Reading creates no store**, except that the first listing of a remote source has to store its pins. `log`,
  `secrets`, `calls list` and `calls show` import none of the project's code.
"""

CONFIGURATION = """\
A project is a folder with a `sayso.toml`, in UTF-8. An empty file is valid, and with no file the current folder is the
project. Paths are relative to the file. An unknown key is an error that names the nearest right one.

A time is seconds, or text such as `30s`, `5m`, `12h` or `7d`. A credential is text, `{ secret = "NAME" }` or
`{ env = "NAME" }`, with an optional `prefix`: see [Settings and secrets](settings.md).
"""

VARIABLES = """\
| Variable | Meaning |
|---|---|
| `SAYSO_DATABASE_URL` | The store: a path or a PostgreSQL URL. By default, `.sayso/sayso.db` in the project. |
| `SAYSO_KEY` | The key that encrypts and signs. PostgreSQL needs it; otherwise each store has a key file. |
| `SAYSO_NEW_KEY` | The next key, for `sayso secrets rotate-key`. |
| `SAYSO_DEBUG` | Print the traceback of an error. |

Each provider's own variables are in [Models](models.md).
"""

# What each key means, where its attribute has no docstring or one that is written for Python.
MEANINGS = {
    "top": {
        "plugins": "The installed [plugins](plugins.md) to load.",
        "retention": "A time after which the content of ended runs is erased. By default it is kept.",
        "limits": "See [`[limits]`](#limits).",
        "server": "See [`[server]`](#server).",
        "sources": "See [`[sources.NAME]`](#sourcesname).",
        "agents": "See [`[agents.NAME]`](#agentsname).",
        "rules": "See [`[[rules]]`](#rules).",
    },
    "source": {
        "module": "A file or an import path.",
        "functions": "Plain functions to offer too. They are denied until a rule classifies them.",
        "untrusted": "Whether a stranger may have written the results.",
        "tools": "The [built-in tools](builtins.md) to offer. By default, all.",
        "root": "The folder that the file tools are kept to.",
        "allow_hosts": "Hosts that `read_url` may reach though their addresses are private.",
        "command": "The program to run as a child process, in place of `url`.",
        "args": "Its arguments.",
        "env": "Its variables, each a credential.",
        "cwd": "Its folder. By default, the project's.",
        "url": "The server's address.",
        "headers": "Sent with each request, each a credential.",
        "timeout": "The time for connecting and listing. That of a call is set by a rule.",
        "repeats": "`allow` if an equal write straight after a successful one is meant, as in a browser.",
        "errors": "`certain` if a tool's own error report means that nothing changed.",
        "sessions": "`user` gives each owner and user their own session or child; `shared` gives all one.",
        "max_sessions": "The most sessions that one process keeps: 256, or 16 with `command`.",
        "session_idle": "The time after which an unused session is closed.",
        "tool_group": "A tool group or connector of the server.",
        "agent": "Another agent in this file.",
        "description": "What its callers are told of it. By default, the agent's own.",
    },
    "agent": {
        "model": "`PROVIDER:MODEL`. An agent with none is only a profile for the gateway.",
        "instructions": "The system prompt.",
        "tools": 'Patterns such as `"shop.*"` or `"files.read_*"`.',
        "role": "Its tier: `reader`, `editor` or `operator`.",
        "tier_ceiling": "A tier that must be granted too, if it is lower than the role.",
        "owner": "Whose agent it is, for settings and `ctx.owner`.",
        "shields": "Tables, each with a `kind` and that kind's keys: see below.",
        "max_steps": "The most model turns. Past it, the run fails.",
        "budget": "A table of what one run may use: see below.",
        "tool_choice": '`"auto"`, `"none"`, `"required"` or `{ tool = "NAME" }`.',
        "parallel_tool_calls": "Whether the model may ask for several calls at once. Unset, the request leaves it out.",
        "base_url": "The provider's address, in place of its usual one.",
        "api_key": "A credential, in place of the provider's usual variable.",
        "headers": "Sent to the provider, each a credential.",
    },
    "budget": {
        "calls": "Calls past this number are `limited`.",
        "tokens": "Past this number, the run fails.",
        "seconds": "Past this time, not counting pauses, the run fails.",
    },
    "rule": {
        "source": "A source's name. Never a glob.",
        "operation": "A name, or a glob with `*` and `?`.",
        "match": "`exact` or `glob`. By default, a glob if the operation has a wildcard.",
        "severity": "`read-only`, `mutating-recoverable` or `destructive`.",
        "tier_grants": "The tiers that may call. By default, all that the severity allows.",
        "requires_approval": "Ask for every call. An exact rule's `false` waives the default.",
        "separate_approver": "Whoever asked cannot approve.",
        "idempotent": "An interrupted call may be repeated.",
        "untrusted": "A stranger may have written the results.",
        "after_untrusted": "`ask`, or `allow` to waive the approval after untrusted content.",
        "repeats": "`hold`, or `allow` if an equal write straight after a successful one is meant.",
        "errors": "`uncertain`, or `certain` if the tool's own error report means that nothing changed.",
        "timeout": "The time that a call may take.",
        "deny_when": "A CEL condition under which a call is denied.",
        "approve_when": "A CEL condition under which a call needs approval.",
        "limits": "Tables with the keys below.",
    },
    "limit": {
        "max": "The most calls, or the highest total of `sum`.",
        "per": "The length of the sliding window.",
        "sum": "An expression that gives a call's amount.",
    },
    "limits": {
        "argument_bytes": "The size of a call's arguments.",
        "argument_depth": "How deep they are nested.",
        "calls_per_turn": "Calls that a model asks for at once.",
        "parallel_calls": "Calls that run at the same time in one run.",
        "result_bytes": "The size of a whole result.",
        "reply_bytes": "The size of a model's reply.",
        "prompt_bytes": "The size of a prompt.",
        "request_bytes": "The size of a request to the server.",
        "agent_depth": "How deep agents call agents.",
        "tool_timeout": "For a call whose tool and rules set no other.",
        "approval_wait": "After it, a pending call is rejected.",
    },
    "server": {
        "webhook_url": "Where the server posts when a call waits. It may be a credential.",
        "webhook_secret": "The credential that signs those posts.",
    },
}
REQUIRED = inspect.Parameter.empty


def table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) + " |\n" for row in lines
    )


def leaves(command, path: str) -> Iterator[tuple[str, object]]:
    """Every command that can be typed, under its full name."""
    if not hasattr(command, "list_commands"):
        yield path, command
        return
    for name in command.list_commands(None):
        yield from leaves(command.get_command(None, name), f"{path} {name}")


def command_section(path: str, command) -> Iterator[str]:
    usage, rows = [path], []
    for each in command.params:
        if each.param_type_name == "argument":
            name = each.metavar or each.name.upper()
            usage.append(name if each.required else f"[{name}]")
        else:
            name = ", ".join([*each.opts, *each.secondary_opts])
            name += "" if each.is_flag else f" {each.metavar or each.name.upper()}"
            usage += [name] if each.required else ["[--json]"] if name == "--json" else []
        if each.help and name != "--json":
            default = f" Default: `{each.default}`." if each.default and not each.required else ""
            rows.append([f"`{name}`", each.help + default])
    yield f"### `{path}`\n\n    {' '.join(usage)}\n"
    yield inspect.cleandoc(command.help or "") + "\n"
    if rows:
        yield table(["Argument", "Meaning"], rows)


def commands() -> Iterator[str]:
    yield from ("# Commands\n", f"{NOTICE}\n", COMMANDS)
    top = typer.main.get_command(cli.app)
    for title, names in cli.COMMANDS.items():
        yield f"## {title}\n"
        for name in names:
            for path, command in leaves(top.get_command(None, name), f"sayso {name}"):
                yield from command_section(path, command)


def docstrings(cls: type) -> dict[str, str]:
    """Those that follow the class's attributes."""
    body = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0].body
    return {
        first.target.id: second.value.value
        for first, second in pairwise(body)
        if isinstance(first, ast.AnnAssign) and isinstance(second, ast.Expr)
    }


def defaults_of(factory) -> dict[str, object]:
    if fields := getattr(factory, "model_fields", None):
        return {
            key: REQUIRED if each.is_required() else each.default for key, each in fields.items() if not each.exclude
        }
    return {key: each.default for key, each in inspect.signature(factory).parameters.items()}


def keys(section: str, defaults: dict[str, object], cls: type | None = None) -> str:
    """A key that nothing describes is a KeyError, so none can be left out of the page."""
    meanings = (docstrings(cls) if cls else {}) | MEANINGS[section]
    return table(
        ["Key", "Default", "Meaning"], [[f"`{key}`", shown(each), meanings[key]] for key, each in defaults.items()]
    )


def shown(default: object) -> str:
    if default is REQUIRED:
        return "required"
    return "" if default in (None, "", (), Budget()) else f"`{json.dumps(default)}`"


def configuration() -> Iterator[str]:
    yield from ("# Configuration\n", f"{NOTICE}\n", CONFIGURATION, "## At the top\n")
    yield table(["Key", "Meaning"], [[f"`{key}`", MEANINGS["top"][key]] for key in project.KEYS])
    yield "## `[sources.NAME]`\n\nEach has a `kind`. [Connecting tools](connecting-tools.md) helps to choose one.\n"
    kinds = {kind: getattr(sources, name) for kind, name in project.SOURCE_CLASSES.items()}
    for kind, factory in (kinds | {"agent": project.Project._agent_source}).items():
        taken = {key: each for key, each in defaults_of(factory).items() if key not in ("self", "name", "folder")}
        yield from (f'### `kind = "{kind}"`\n', keys("source", taken))
    yield "## `[agents.NAME]`\n"
    yield keys("agent", {key: getattr(Agent, key) for key in agents.KEYS}, Agent)
    yield from ("### `budget`\n", keys("budget", defaults_of(Budget)))
    yield "### Kinds of shield\n\n[Shields](shields.md) explains their keys.\n"
    rows = [[f"`{kind}`", ", ".join(f"`{key}`" for key in defaults_of(shield))] for kind, shield in SHIELDS.items()]
    yield table(["Kind", "Keys"], rows)
    yield "## `[[rules]]`\n\n[Policy](policy.md) says how rules combine.\n"
    yield keys("rule", defaults_of(Rule) | {"match": None})
    yield from ("### A rule's `limits`\n", keys("limit", defaults_of(Limit), Limit))
    yield from ("## `[limits]`\n\nPast each of these, Sayso refuses.\n", keys("limits", defaults_of(Limits), Limits))
    yield from ("## `[server]`\n", keys("server", defaults_of(ServerConfig), ServerConfig))
    yield from ("## Environment variables\n", VARIABLES)


def pages() -> dict[str, str]:
    return {"commands.md": "\n".join(commands()), "configuration.md": "\n".join(configuration())}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
