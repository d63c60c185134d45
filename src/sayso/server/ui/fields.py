"""Form fields for a JSON Schema. What has no plain control is typed as JSON, so every schema has a form."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sayso.core.json import Json, JsonObject, as_text, dumps
from sayso.runtime.settings import Setting
from sayso.schema.dialects import upgraded

Kind = Literal["text", "long", "secret", "number", "choice", "several", "json", "object", "list"]
ABSENT = object()
_LONGEST_LINE = 120
_DEEPEST_REFERENCE = 8
_DEEPEST_GROUP = 4
_MOST_NESTED = 200
"""How many controls one argument may unfold into. A larger one, such as a recursive tree, is typed as JSON."""


@dataclass(frozen=True, kw_only=True)
class Field:
    """One control. `original` is the value's JSON, which goes back untouched unless the control is changed."""

    name: str
    label: str
    kind: Kind
    help: str = ""
    required: bool = False
    enforced: bool = False
    """The browser may insist on a value: it is required, and so is each object that it is in."""
    text: str = ""
    placeholder: str = ""
    original: str | None = None
    choices: Sequence[tuple[str, str, bool]] = ()
    """Each one's JSON, its label, and whether it is chosen."""
    parts: Sequence["Field"] = ()
    """An object's properties, or a list's items."""
    blank: "Field | None" = None
    """A new item for a list."""


def _simplified(schema: Json, root: Json) -> JsonObject:
    """Without references, and without the `null` that makes a parameter optional."""
    found: JsonObject = dict(schema) if isinstance(schema, dict) else {}
    for _ in range(_DEEPEST_REFERENCE):
        inner = None
        if isinstance(reference := found.pop("$ref", None), str) and reference.startswith("#/"):
            inner = root
            for step in reference[2:].split("/"):
                inner = inner.get(step) if isinstance(inner, dict) else None
        elif len(others := [each for each in _listed(found.pop("anyOf", ())) if each != {"type": "null"}]) == 1:
            inner = others[0]
        if not isinstance(inner, dict):
            break
        found = inner | found
    if len(types := [each for each in _listed(found.get("type")) if each != "null"]) == 1:
        found["type"] = types[0]
    return found


def _listed(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def _kind(schema: JsonObject, value: Json, root: Json) -> tuple[Kind, list[Json]]:
    unset, kind = value is ABSENT or value is None, schema.get("type")
    choices = _listed(schema.get("enum")) or ([True, False] if kind == "boolean" else [])
    if choices and (unset or dumps(value) in map(dumps, choices)):
        return "choice", choices
    choices = _listed(_simplified(schema.get("items"), root).get("enum")) if kind == "array" else []
    if choices and (unset or (isinstance(value, list) and all(each in choices for each in value))):
        return "several", choices
    if kind == "string" and (unset or isinstance(value, str)):
        long = schema.get("long") or (not unset and (len(value) > _LONGEST_LINE or not value.isprintable()))
        return "long" if long else "text", []
    if kind in ("integer", "number") and (unset or type(value) in (int, float)):
        return "number", []
    return "json", []


def _label(choice: Json) -> str:
    return "Yes" if choice is True else "No" if choice is False else as_text(choice)


def field(name: str, schema: Json, value: Json = ABSENT, *, root: Json = None, required: bool = False) -> Field:
    """The control for one value."""
    schema = _simplified(schema, schema if root is None else root)
    kind, choices = _kind(schema, value, schema if root is None else root)
    unset = value is ABSENT or value is None
    chosen = [] if unset else [dumps(each) for each in (value if kind == "several" else [value])]
    return Field(
        name=name,
        label=name,
        kind=kind,
        help=as_text(schema.get("description", "")),
        required=required,
        enforced=required,
        text="" if unset else json.dumps(value, indent=2, ensure_ascii=False) if kind == "json" else as_text(value),
        placeholder="" if schema.get("default") is None else _label(schema["default"]),
        original=None if value is ABSENT else dumps(value),
        choices=[(dumps(each), _label(each), dumps(each) in chosen) for each in choices],
    )


@dataclass
class _Unfolder:
    """Gives the objects and lists in one argument a control for each of their parts."""

    root: Json
    budget: int = _MOST_NESTED

    def unfold(self, name: str, schema: Json, value: Json, *, required: bool, enforced: bool, depth: int = 0) -> Field:
        self.budget -= 1
        made = replace(field(name, schema, value, root=self.root, required=required), enforced=enforced)
        if made.kind != "json" or depth == _DEEPEST_GROUP or self.budget < 0:
            return made
        simple, unset = _simplified(schema, self.root), value is ABSENT or value is None
        if (unset or isinstance(value, dict)) and (names := _property_names(simple, {} if unset else value)):
            needed = _listed(simple.get("required"))
            parts = [
                self.unfold(
                    key,
                    simple["properties"].get(key),
                    ABSENT if unset else value.get(key, ABSENT),
                    required=key in needed,
                    enforced=enforced and key in needed,
                    depth=depth + 1,
                )
                for key in names
            ]
            return replace(made, kind="object", parts=parts)
        if simple.get("type") == "array" and "prefixItems" not in simple and (unset or isinstance(value, list)):
            blank, *items = (
                self.unfold(f"{name} item", simple.get("items"), each, required=False, enforced=True, depth=depth + 1)
                for each in (ABSENT, *(() if unset else value[:_MOST_NESTED]))
            )
            if blank.kind != "json":
                return replace(made, kind="list", parts=items, blank=blank)
        return made


def _property_names(schema: JsonObject, values: JsonObject) -> list[str] | None:
    """An object's properties, and the keys of its values besides. None if not all of them can name a control."""
    properties = schema.get("properties")
    return list({**properties, **values}) if isinstance(properties, dict) and "" not in {*properties, *values} else None


def _argument(name: str, schema: Json, value: Json, root: Json, required: bool) -> Field:
    unfolder = _Unfolder(root)
    made = unfolder.unfold(name, schema, value, required=required, enforced=required)
    return made if unfolder.budget >= 0 else field(name, schema, value, root=root, required=required)


def fields(schema: Json, values: JsonObject | None = None) -> list[Field] | None:
    """A control for each property of an object and for each value besides. None if the schema lists no properties."""
    schema = upgraded(schema) if isinstance(schema, dict) else schema
    simple, values = _simplified(schema, schema), values or {}
    if (names := _property_names(simple, values)) is None:
        return None
    required = _listed(simple.get("required"))
    return [
        _argument(name, simple["properties"].get(name), values.get(name, ABSENT), schema, name in required)
        for name in names
    ]


def setting_field(setting: Setting) -> Field:
    """The control for a setting. A secret's is always empty, and a reference shows only what it refers to."""
    refers = isinstance(setting.value, dict)
    made = field(setting.key, setting.schema, ABSENT if refers or setting.level is None else setting.value)
    made = replace(made, label=setting.label, help=setting.description, placeholder="")
    if refers:
        whence = (
            f"the secret {setting.value['secret']}" if "secret" in setting.value else f"${setting.value.get('env')}"
        )
        made = replace(made, placeholder=f"From {whence}")
    if setting.secret:
        hidden = "Not set" if setting.level in (None, "default") else "Set, and never shown"
        return replace(made, kind="secret", original=None, placeholder=made.placeholder or hidden)
    return made
