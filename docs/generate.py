"""Writes commands.md, configuration.md and python.md from the source: `python docs/generate.py`.

A test keeps the pages current.
"""

import ast
import inspect
import json
import runpy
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
Look up a command here, or add `--help` to it. For example, these find a waiting call, approve it and run it:

```sh
sayso calls list --status pending
sayso calls approve CALL
sayso resume RUN
```

Commands find `sayso.toml` in the current folder or above it. They act as an admin, and what they decide or change is
recorded under the system user's name.

| Exit status | Meaning |
|---|---|
| 0 | Success. For a decision, that means that it was stored. |
| 1 | Failed or refused: a run that failed or was cancelled, a call that is not `ok`, arguments that do not fit their \
tool, a second decision, a store or source that cannot be reached, a worklog that does not verify. |
| 2 | A wrong command or configuration: an unknown option, name or id, a broken `sayso.toml`, a missing key, an error \
from `sayso check`. |
| 3 | Waiting for someone: an approval, an answer, an external result or an unknown outcome. |
| 130, 141 | Interrupted by Ctrl-C (130), or the output pipe was closed (141). |

- **`--json`**, after the command, prints one JSON value on standard output. Whatever a tool prints then goes to
  standard error, and you are not asked for decisions. A run or call that failed is printed as JSON, but an error is
  not.
- **Errors** are one line on standard error, where hints go too. `SAYSO_DEBUG=1` adds the traceback.
- **With no terminal**, nothing prompts. A secret is then read from standard input.
- **Output is escaped.** Escape sequences and characters that reorder text are shown as `\\u001b` and the like. `--json`
  has the exact values. Times are local, and ids are never cut.
- **Reading creates no store**, except that the first listing of a remote source has to store its pins. `log`,
  `secrets`, `calls list` and `calls show` import none of the project's code.
"""

CONFIGURATION = """\
Look up the keys of `sayso.toml` here. The file declares a project's sources, agents and rules:

```toml
[sources.shop]
kind = "python"
module = "tools.py"

[agents.support]
model = "anthropic:MODEL"
role = "operator"
tools = ["shop.*"]

[[rules]]
source = "shop"
operation = "refund"
limits = [{ max = 30, per = "1h" }]
```

The file is UTF-8, and paths in it are relative to its folder. An empty file is valid, and with no file the current
folder is the project. An unknown key is an error that suggests the closest known key. Run `sayso check` after a change.

A time is in seconds, or is text such as `30s`, `5m`, `12h` or `7d`. A credential is text, `{ secret = "NAME" }` or
`{ env = "NAME" }`, with an optional `prefix`: see [Settings and secrets](settings.md).
"""

VARIABLES = """\
| Variable | Meaning |
|---|---|
| `SAYSO_DATABASE_URL` | The store: a path or a PostgreSQL URL. By default, `.sayso/sayso.db` in the project. |
| `SAYSO_KEY` | The key that encrypts secrets and signs the worklog. PostgreSQL needs it. Without it, a SQLite \
store has a key file. |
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
        "root": "The only folder that the file tools can reach.",
        "allow_hosts": "Hosts that `read_url` may reach even though their addresses are private.",
        "command": "The program to run as a child process, in place of `url`.",
        "args": "The program's arguments.",
        "env": "The program's environment variables. Each value is a credential.",
        "cwd": "The program's working folder. By default, the project's.",
        "url": "The server's address.",
        "headers": "Headers to send with each request. Each value is a credential.",
        "timeout": "The time for connecting and listing. To change a call's timeout, use a rule.",
        "repeats": "`allow` if a model may repeat the write that has just succeeded, as in a browser.",
        "errors": "`certain` if a tool's own error report means that nothing changed.",
        "sessions": "`user` gives each owner and user their own session. `shared` gives everyone the same one.",
        "max_sessions": "The most sessions that one process keeps. By default 256, or 16 with `command`.",
        "session_idle": "The time after which an unused session is closed.",
        "tool_group": "A tool group or connector of the server.",
        "agent": "Another agent in this file.",
        "description": "What calling agents are told about it. By default, the agent's own description.",
    },
    "agent": {
        "model": "`PROVIDER:MODEL`. An agent that only serves the gateway needs no model.",
        "instructions": "The system prompt.",
        "tools": 'Patterns such as `"shop.*"` or `"files.read_*"`.',
        "role": "The tier at which the agent acts: `reader`, `editor` or `operator`.",
        "tier_ceiling": "If this tier is lower than the role, a tool must be granted to both.",
        "owner": "The tenant that the agent works for. It selects settings, and is `ctx.owner`.",
        "shields": "Tables, each with a `kind` and that kind's keys: see below.",
        "max_steps": "The most replies of the model in one run. Past that, the run fails.",
        "budget": "A table of what one run may use: see below.",
        "tool_choice": '`"auto"`, `"none"`, `"required"` or `{ tool = "NAME" }`.',
        "parallel_tool_calls": "Whether the model may ask for several calls at once. By default, the provider decides.",
        "base_url": "The provider's address, in place of its usual one.",
        "api_key": "A credential to use instead of the provider's environment variable.",
        "headers": "Headers to send to the provider. Each value is a credential.",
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
        "requires_approval": "`true` asks about every call. In an exact rule, `false` waives the default.",
        "separate_approver": "Whoever asked for a call, or edited it, cannot approve it.",
        "idempotent": "An interrupted call may be repeated.",
        "untrusted": "A stranger may have written the results.",
        "after_untrusted": "`ask`, or `allow` to waive the approval after untrusted content.",
        "repeats": "`hold`, or `allow` if a model may repeat the write that has just succeeded.",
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


def leaf_commands(command, path: str) -> Iterator[tuple[str, object]]:
    """Yields every command that can be typed, with its full name."""
    if not hasattr(command, "list_commands"):
        yield path, command
        return
    for name in command.list_commands(None):
        yield from leaf_commands(command.get_command(None, name), f"{path} {name}")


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
            for path, command in leaf_commands(top.get_command(None, name), f"sayso {name}"):
                yield from command_section(path, command)


def docstrings(cls: type) -> dict[str, str]:
    """Returns the docstrings that follow the class's attributes, by attribute name."""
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
    """Returns a table of keys. A key with no description raises KeyError, so that none is left undocumented."""
    meanings = (docstrings(cls) if cls else {}) | MEANINGS.get(section, {})
    return table(
        ["Key", "Default", "Meaning"],
        [[f"`{key}`", default_text(each), meanings[key]] for key, each in defaults.items()],
    )


def default_text(default: object) -> str:
    if default is REQUIRED:
        return "required"
    return "" if default in (None, "", (), Budget()) else f"`{json.dumps(default)}`"


def configuration() -> Iterator[str]:
    yield from ("# Configuration\n", f"{NOTICE}\n", CONFIGURATION, "## Top-level keys\n")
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
    yield "## `[limits]`\n\n[Security model](security.md#set-size-and-time-limits) says what happens past each.\n"
    yield keys("limits", defaults_of(Limits), Limits)
    yield from ("## `[server]`\n", keys("server", defaults_of(ServerConfig), ServerConfig))
    yield from ("## Environment variables\n", VARIABLES)


def pages() -> dict[str, str]:
    reference = runpy.run_path(str(Path(__file__).with_name("reference.py")))["reference"]
    parts = {"commands.md": commands(), "configuration.md": configuration(), "python.md": reference(NOTICE)}
    return {name: "\n".join(paragraphs) for name, paragraphs in parts.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
