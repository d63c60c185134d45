"""Builds python.md from the signatures and docstrings of the public names. `generate.py` runs this file.

Signatures are read from the source, so that they appear as they were written, under every version of Python.
"""

import ast
import enum
import functools
import inspect
import sys
import textwrap
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise

INTRODUCTION = """\
Look up a class, method or parameter here. Each heading gives the name's module, so `sayso.testing.ScriptedModel` is
imported like this:

```python
from sayso.testing import ScriptedModel
```

Where a method has an async form, that form takes the same parameters. A default of `...` means that the parameter is
optional, and that its attribute or the linked page gives the default.
"""

# Each section's title, the page that shows its names in use, and the names by module.
SECTIONS = [
    (
        "Agents",
        "agents.md",
        {
            "sayso": "Agent Budget Run",
            "sayso.core.results": "TextUpdate CallUpdate RunUpdate",
            "sayso.core.values": "Usage",
        },
    ),
    (
        "The runtime",
        "approvals.md",
        {"sayso": "Runtime Call Limits load", "sayso.project": "Project", "sayso.runtime.admin": "Admin"},
    ),
    (
        "Tools",
        "writing-tools.md",
        {"sayso": "tool Tool Context Result Image", "sayso.core.values": "Answer", "sayso.tools": "operations_of"},
    ),
    ("Settings", "settings.md", {"sayso": "Settings setting"}),
    (
        "Policy",
        "policy.md",
        {"sayso": "Rule", "sayso.policy": "Limit Policy Facts", "sayso.core.values": "Caller Tier"},
    ),
    (
        "Sources",
        "connecting-tools.md",
        {"sayso.sources": "PythonSource BuiltinSource McpSource A2ASource LlamaStackSource"},
    ),
    (
        "Shields",
        "shields.md",
        {
            "sayso": "Shield",
            "sayso.shields": "Content Alarm SecretPatterns PersonalData Patterns InjectionHeuristic Judge",
        },
    ),
    ("Models", "models.md", {"sayso.models": "open_model", "sayso.core.messages": "Model Reply"}),
    ("Testing", "writing-tools.md#test-a-tool", {"sayso.testing": "ScriptedModel call"}),
    (
        "Research",
        "research.md",
        {
            "sayso.research": "Researcher Assessment Finding Check Registry RegistryEntry registry_lookup "
            "WebSearchClient Hit web_search SearxngClient BraveClient get_json"
        },
    ),
    (
        "Other frameworks",
        "frameworks.md",
        {
            "sayso.integrations.pydantic_ai": "SaysoToolset",
            "sayso.integrations.openai_agents": "SaysoTools",
            "sayso.integrations.langchain": "sayso_tools asayso_tools",
        },
    ),
    ("Serving", "deployment.md", {"sayso.server.app": "create_app", "sayso.workers": "work"}),
    (
        "Errors",
        "writing-tools.md#return-a-result-or-report-an-error",
        {
            "sayso": "SaysoError ConfigError NotFound InvalidArguments Conflict Forbidden StoreError RunError "
            "ToolError OutcomeUnknown Question",
            "sayso.core.errors": "ModelError ModelUnavailable ContextTooLong",
        },
    ),
]

# Members that only other parts of Sayso, or a framework, call. `*` stands for all of a class's members.
INTERNAL = {
    "Agent": "profile has_own_runtime open_model as_tool first_event",
    "Runtime": "context aview",
    "Admin": "achange atools",
    "Settings": "stored_name",
    "RunUpdate": "of",
    "Reply": "wire",
    "Facts": "for_each_agent",
    "Caller": "tiers_of",
    **dict.fromkeys(["PythonSource", "BuiltinSource", "McpSource", "A2ASource", "LlamaStackSource"], "*"),
    **dict.fromkeys(["SecretPatterns", "PersonalData", "Patterns", "InjectionHeuristic", "Judge"], "*"),
    **dict.fromkeys(["Rule", "Limit", "Tier", "ScriptedModel", "SaysoToolset", "SearxngClient", "BraveClient"], "*"),
}
NOT_CONSTRUCTED = {"Admin", "Project"}
"""Classes whose instances users get from Sayso, and do not create."""
LINE_WIDTH = 100


@functools.cache
def definition(thing):
    """Returns the syntax tree of a class or function."""
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def own_classes(cls: type) -> list[type]:
    """Returns the class and its bases that are part of Sayso, the most basic first."""
    return [each for each in reversed(cls.__mro__) if each.__module__.startswith("sayso.")]


def attributes(cls: type) -> Iterator[tuple[ast.AnnAssign, str]]:
    """Yields each public annotated attribute that the class itself declares, with the docstring that follows it."""
    for node, following in pairwise([*definition(cls).body, None]):
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            yield node, following.value.value if isinstance(following, ast.Expr) else ""


def unpacked(typed_dict: type) -> Iterator[str]:
    """Yields the keys of a TypedDict and its bases as keyword parameters."""
    namespace = vars(sys.modules[typed_dict.__module__])
    for base in map(ast.unparse, definition(typed_dict).bases):
        if base != "TypedDict":
            yield from unpacked(namespace[base])
    for node, _ in attributes(typed_dict):
        annotation = type_text(node.annotation)
        if annotation.startswith("Required["):
            yield f"{node.target.id}: {annotation.removeprefix('Required[')[:-1]}"
        else:
            yield f"{node.target.id}: {annotation} = ..."


def type_text(annotation: ast.expr) -> str:
    """Returns an annotation as text, without the quotes of a forward reference or the validators of `Annotated`."""
    if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
        return annotation.value
    if isinstance(annotation, ast.BinOp):
        return f"{type_text(annotation.left)} | {type_text(annotation.right)}"
    if isinstance(annotation, ast.Subscript) and ast.unparse(annotation.value) == "Annotated":
        return type_text(annotation.slice.elts[0])
    return ast.unparse(annotation)


def parameters(function) -> list[str]:
    """Returns the function's parameters as they are written, with `**options: Unpack[...]` spelt out."""
    arguments = definition(function).args

    def text(argument: ast.arg, default: ast.expr | None = None) -> str:
        annotation = f": {type_text(argument.annotation)}" if argument.annotation else ""
        return argument.arg + annotation + (f" = {ast.unparse(default)}" if default else "")

    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    found = [text(*pair) for pair in zip(positional, defaults, strict=True) if pair[0].arg not in ("self", "cls")]
    keywords, rest = list(map(text, arguments.kwonlyargs, arguments.kw_defaults)), []
    if arguments.kwarg and "Unpack[" in text(arguments.kwarg):
        keywords += unpacked(function.__globals__[arguments.kwarg.annotation.slice.id])
    elif arguments.kwarg:
        rest = [f"**{text(arguments.kwarg)}"]
    star = [f"*{text(arguments.vararg)}"] if arguments.vararg else ["*"] if keywords else []
    return [*found, *star, *keywords, *rest]


def signature(name: str, function, *, is_async: bool = False) -> str:
    """Returns a code block with the function's signature under the given name."""
    function = inspect.unwrap(function)
    returns = definition(function).returns
    start = f"async {name}(" if is_async else f"{name}("
    end = ")" if function.__name__ == "__init__" or not returns else f") -> {type_text(returns)}"
    if "asynccontextmanager" in map(ast.unparse, definition(function).decorator_list):
        start, end = f"async with {name}(", ")"
    text = start + ", ".join(parameters(function)) + end
    if len(text) > LINE_WIDTH:
        text = "\n".join([start, *(f"    {each}," for each in parameters(function)), end])
    return f"```python notest\n{text}\n```\n"


def docstring(thing) -> Iterator[str]:
    if text := thing.__doc__ and ast.get_docstring(definition(inspect.unwrap(thing))):
        yield f"{text}\n"


def is_internal(cls: type, member: str) -> bool:
    return bool({"*", member, f"a{member}"} & set(INTERNAL.get(cls.__name__, "").split()))


def default_text(value: ast.expr | None) -> str:
    """Returns an attribute's default, which may be inside a dataclass's `field(...)`, or "" if it has none."""
    if isinstance(value, ast.Call) and ast.unparse(value.func) == "field":
        given = {keyword.arg: ast.unparse(keyword.value) for keyword in value.keywords}
        return f"{given['default_factory']}()" if "default_factory" in given else given.get("default", "")
    return ast.unparse(value) if value else ""


def attribute_table(cls: type) -> Iterator[str]:
    rows = {}
    for node, meaning in (pair for each in own_classes(cls) for pair in attributes(each)):
        if is_internal(cls, node.target.id):
            continue
        cells = [node.target.id, type_text(node.annotation), default_text(node.value)]
        cells = [f"`{cell}`" if cell else "" for cell in cells] + [" ".join(meaning.split())]
        rows[node.target.id] = "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"
    if rows:
        yield "| Attribute | Type | Default | Meaning |\n|---|---|---|---|\n" + "".join(rows.values())


def methods(cls: type) -> Iterator[str]:
    """Yields the public methods and properties. A blocking method and its async form share one entry."""
    names = dict.fromkeys(name for each in reversed(own_classes(cls)) for name in vars(each) if name[0] != "_")
    done = set()
    for name in names:
        blocking = name[1:] if name[0] == "a" and name[1:] in names else name
        member = getattr(cls, blocking, None)
        if blocking in done or is_internal(cls, blocking):
            continue
        done.add(blocking)
        if isinstance(member, property | functools.cached_property):
            yield f"#### `{cls.__name__}.{blocking}`\n"
            yield from docstring(member.fget if isinstance(member, property) else member.func)
        elif inspect.isroutine(member):
            async_form = getattr(cls, f"a{blocking}", None)
            yield f"#### `{cls.__name__}.{blocking}`\n"
            yield signature(blocking, member, is_async=inspect.iscoroutinefunction(member))
            yield from docstring(async_form if async_form and async_form.__doc__ else member)
            if async_form:
                yield f"Async form: `a{blocking}`.\n"


def entry(module: str, name: str) -> Iterator[str]:
    thing = getattr(import_module(module), name)
    yield f"### `{module}.{name}`\n"
    if not inspect.isclass(thing):
        yield signature(name, thing, is_async=inspect.iscoroutinefunction(thing))
        yield from docstring(thing)
        return
    with_own_init = [
        each
        for each in own_classes(thing)
        if any(getattr(node, "name", "") == "__init__" for node in definition(each).body)
    ]
    if with_own_init and name not in NOT_CONSTRUCTED:
        yield signature(name, with_own_init[-1].__init__)
    yield from docstring(thing)
    if issubclass(thing, Exception):
        yield f"A subclass of {' and '.join(f'`{base.__name__}`' for base in thing.__bases__)}.\n"
    if issubclass(thing, enum.Enum):
        yield f"Values: {', '.join(f'`{each.value}`' for each in thing)}.\n"
    yield from attribute_table(thing)
    yield from methods(thing)


def reference(notice: str) -> Iterator[str]:
    yield from ("# Python reference\n", f"{notice}\n", INTRODUCTION)
    for title, guide, modules in SECTIONS:
        yield f"## {title}\n\nFor examples, see [the guide]({guide}).\n"
        for module, names in modules.items():
            for name in names.split():
                yield from entry(module, name)
