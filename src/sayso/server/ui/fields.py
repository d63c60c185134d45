"""Form fields for a JSON Schema. A value that has no plain control is typed as JSON, so every schema has a form."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sayso.core.json import Json, JsonObject, as_text, dumps
from sayso.runtime.settings import Setting
from sayso.schema.dialects import upgraded
from sayso.schema.view import SchemaView

Kind = Literal["text", "long", "secret", "number", "choice", "several", "json", "object", "list"]
ABSENT = object()
_LONGEST_LINE = 120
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
    """For each choice: its JSON, its label, and whether it is selected."""
    parts: Sequence["Field"] = ()
    """An object's properties, or a list's items."""
    blank: "Field | None" = None
    """A new item for a list."""


def _json_type(view: SchemaView) -> str | None:
    """Return the value's type if it has only one, apart from the `null` that makes a parameter optional."""
    types = [name for name in view.types or () if name != "null"]
    return types[0] if len(types) == 1 else None


def _kind(view: SchemaView, value: Json) -> tuple[Kind, list[Json]]:
    unset, kind = value is ABSENT or value is None, _json_type(view)
    choices = view.choices or ([True, False] if kind == "boolean" else [])
    if choices and (unset or dumps(value) in map(dumps, choices)):
        return "choice", choices
    choices = (view.item.choices or []) if kind == "array" else []
    if choices and (unset or (isinstance(value, list) and all(each in choices for each in value))):
        return "several", choices
    if kind == "string" and (unset or isinstance(value, str)):
        long = view.keyword("long") or (not unset and (len(value) > _LONGEST_LINE or not value.isprintable()))
        return "long" if long else "text", []
    if kind in ("integer", "number") and (unset or type(value) in (int, float)):
        return "number", []
    return "json", []


def _label(choice: Json) -> str:
    return "Yes" if choice is True else "No" if choice is False else as_text(choice)


def field(name: str, schema: Json, value: Json = ABSENT, *, required: bool = False) -> Field:
    """Return the control for one value."""
    return _control(name, SchemaView.of(schema), value, required)


def _control(name: str, view: SchemaView, value: Json, required: bool) -> Field:
    kind, choices = _kind(view, value)
    default = view.keyword("default")
    unset = value is ABSENT or value is None
    chosen = [] if unset else [dumps(each) for each in (value if kind == "several" else [value])]
    return Field(
        name=name,
        label=name,
        kind=kind,
        help=as_text(view.keyword("description") or ""),
        required=required,
        enforced=required,
        text="" if unset else json.dumps(value, indent=2, ensure_ascii=False) if kind == "json" else as_text(value),
        placeholder="" if default is None else _label(default),
        original=None if value is ABSENT else dumps(value),
        choices=[(dumps(each), _label(each), dumps(each) in chosen) for each in choices],
    )


@dataclass
class _Unfolder:
    """Gives the objects and lists in one argument a control for each of their parts."""

    budget: int = _MOST_NESTED

    def unfold(
        self, name: str, view: SchemaView, value: Json, *, required: bool, enforced: bool, depth: int = 0
    ) -> Field:
        self.budget -= 1
        made = replace(_control(name, view, value, required), enforced=enforced)
        if made.kind != "json" or depth == _DEEPEST_GROUP or self.budget < 0:
            return made
        unset = value is ABSENT or value is None
        if (unset or isinstance(value, dict)) and (names := _property_names(view, {} if unset else value)):
            parts = [
                self.unfold(
                    key,
                    view.field(key),
                    ABSENT if unset else value.get(key, ABSENT),
                    required=key in view.required,
                    enforced=enforced and key in view.required,
                    depth=depth + 1,
                )
                for key in names
            ]
            return replace(made, kind="object", parts=parts)
        is_list = _json_type(view) == "array" and not view.keyword("prefixItems")
        if is_list and (unset or isinstance(value, list)):
            blank, *items = (
                self.unfold(f"{name} item", view.item, each, required=False, enforced=True, depth=depth + 1)
                for each in (ABSENT, *(() if unset else value[:_MOST_NESTED]))
            )
            if blank.kind != "json":
                return replace(made, kind="list", parts=items, blank=blank)
        return made


def _property_names(view: SchemaView, values: JsonObject) -> list[str] | None:
    """Return an object's declared keys, then the other keys of `values`. None if they cannot all name a control."""
    names = list({**view.fields, **values})
    return names if isinstance(view.keyword("properties"), dict) and "" not in names else None


def _argument(name: str, view: SchemaView, value: Json, required: bool) -> Field:
    unfolder = _Unfolder()
    made = unfolder.unfold(name, view, value, required=required, enforced=required)
    return made if unfolder.budget >= 0 else _control(name, view, value, required)


def fields(schema: Json, values: JsonObject | None = None) -> list[Field] | None:
    """Return a control for each declared key and each other value. None if the schema lists no properties."""
    view, values = SchemaView.of(upgraded(schema) if isinstance(schema, dict) else {}), values or {}
    if (names := _property_names(view, values)) is None:
        return None
    return [_argument(name, view.field(name), values.get(name, ABSENT), name in view.required) for name in names]


def setting_field(setting: Setting) -> Field:
    """Return the control for a setting. For a secret it is empty, and for a reference it shows only the target."""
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
