"""A tool's settings: which level gives each value, and checking one before it is stored."""

import hmac
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from pydantic import BaseModel, SecretBytes, SecretStr, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from sayso.core.errors import ConfigError, nearest
from sayso.core.json import Json, JsonObject, as_text, dumps, loads, plain
from sayso.core.operation import Operation
from sayso.core.secrets import require_unmasked
from sayso.core.settings import Settings
from sayso.core.waits import ApprovalWait
from sayso.runtime.config import Config
from sayso.runtime.credentials import is_reference
from sayso.store import Change, Store


@dataclass(frozen=True, kw_only=True)
class Setting:
    """One key of a tool's settings, as it stands for an owner and an agent."""

    key: str
    value: Json
    """None for a secret. A reference to a secret or a variable is shown as that reference."""
    level: str | None
    """`default`, `global`, `owner` or `agent`; None if it is required and not set."""
    secret: bool
    label: str
    description: str
    schema: JsonObject
    """Its JSON Schema, with `long` for long text."""


def _holds(annotation: Any, kinds: tuple[type, ...]) -> bool:
    return (get_origin(annotation) or annotation) in kinds or any(_holds(each, kinds) for each in get_args(annotation))


def _is_secret(field: FieldInfo) -> bool:
    return _holds(field.annotation, (SecretStr, SecretBytes))


def _stored(
    config: Config, source: str, cls: type[Settings], owner: str | None, agent: str | None
) -> dict[str, tuple[str, Json]]:
    """The level and the value of each key that has been set. Later levels win."""
    places = dict.fromkeys([(None, None), (owner, None), (None, agent), (owner, agent)])
    levels = [("agent" if who[1] else "owner" if who[0] else "global", *who) for who in places]
    return {
        key: (level, config.settings[place])
        for level, *who in levels
        for key in cls.model_fields
        if (place := (source, cls.stored_name(), key, *who)) in config.settings
    }


def resolve(
    config: Config, operation: Operation, owner: str | None, agent: str | None
) -> dict[type[Settings], Settings]:
    """The objects that the tool is handed. Raises ConfigError, naming the setting and the command that sets it."""
    scrub = config.scrubbed.scrub
    for cls in operation.settings:
        if (place := (operation.source, cls, owner, agent)) in config.resolved:
            continue
        stored = _stored(config, operation.source, cls, owner, agent)
        values = {key: config.reveal(value) if is_reference(value) else value for key, (_, value) in stored.items()}
        try:
            config.resolved[place] = settings = cls.model_validate(values, by_name=True)
        except ValidationError as error:
            first = error.errors()[0]
            key = str(first["loc"][0]) if first["loc"] else "KEY"
            fault = "is not set" if first["type"] == "missing" else f"is not valid ({scrub(first['msg'])})"
            raise ConfigError(
                f"The setting {key!r} of {operation.full_name} {fault}. "
                f"Set it with: sayso settings set {operation.full_name} {key}"
            ) from None
        except Exception as error:
            raise ConfigError(
                f"The settings of {operation.full_name} cannot be checked: {scrub(repr(error))}"
            ) from None
        for _, value in settings:
            if isinstance(value, SecretStr):
                config.scrubbed.learn(value.get_secret_value())
    resolved = {cls: config.resolved[operation.source, cls, owner, agent] for cls in operation.settings}
    return {cls: fill(each) for cls, each in resolved.items()} if (fill := operation.fill_settings) else resolved


def keyed_hash(config: Config, call_id: str, resolved: Mapping[type[Settings], Settings]) -> str:
    """A hash that changes when any of a call's settings does. Without the store's key, no guess can be tested on it."""
    if not resolved:
        return ""
    values = dumps(_comparable({cls.stored_name(): settings for cls, settings in resolved.items()}))
    return hmac.digest(config.key.secret, f"sayso settings {call_id} {values}".encode(), "sha256")[:16].hex()


def are_as_approved(store: Store, request: ApprovalWait, present_hash: str) -> bool:
    """Whether a call's settings are still those under which its approval was requested."""
    if request.settings or not present_hash:
        return request.settings == present_hash
    # A request from store format 1 has no hash. It holds unless the worklog shows a later change.
    query = (
        "SELECT data FROM runs JOIN events ON run = id WHERE kind = 'change' AND type = 'changed' AND events.at >= ?"
    )
    changes = store.read(lambda tx: tx.execute(query, (request.at,)).fetchall())
    return not any(loads(data).get("what") in ("setting", "secret") for (data,) in changes)


def _comparable(value: object) -> Json:
    """The value as JSON that is the same in every process, with secrets revealed."""
    if isinstance(value, SecretStr | SecretBytes):
        return _comparable(value.get_secret_value())
    if isinstance(value, BaseModel | Mapping):
        return sorted(([str(key), _comparable(item)] for key, item in dict(value).items()), key=dumps)
    if isinstance(value, set | frozenset):
        return sorted(map(_comparable, value), key=dumps)
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    return to_jsonable_python(value, bytes_mode="hex", fallback=lambda other: type(other).__qualname__)


def describe(config: Config, operation: Operation, owner: str | None, agent: str | None) -> Iterator[Setting]:
    """Each of the tool's settings. No secret's value is among them."""
    for cls in operation.settings:
        stored, schema = _stored(config, operation.source, cls, owner, agent), cls.model_json_schema(by_alias=False)
        for key, field in cls.model_fields.items():
            default = (None, None) if field.is_required() else ("default", field.get_default(call_default_factory=True))
            level, value = stored.get(key, default)
            secret = _is_secret(field)
            yield Setting(
                key=key,
                value=None if secret and not is_reference(value) else config.scrubbed.scrub(plain(value)),
                level=level,
                secret=secret,
                label=field.title or key.replace("_", " ").capitalize(),
                description=field.description or "",
                schema=_inline(schema["properties"][key], schema.get("$defs", {}), secret),
            )


def _inline(schema: Json, definitions: JsonObject, secret: bool) -> Json:
    """A field's schema with its choices in place of references to them."""
    if isinstance(schema, list):
        return [_inline(each, definitions, secret) for each in schema]
    if not isinstance(schema, dict):
        return schema
    target = definitions.get(str(schema.get("$ref", "")).rpartition("/")[2], {})
    dropped = ("$ref", "default") if secret else ("$ref",)
    return {**target, **{key: _inline(each, definitions, secret) for key, each in schema.items() if key not in dropped}}


def shown_to_model(config: Config, operation: Operation, owner: str | None, agent: str | None) -> str:
    """What is added to the tool's description."""
    marked = (field.json_schema_extra for cls in operation.settings for field in cls.model_fields.values())
    if not any(isinstance(marks, dict) and marks.get("show_to_model") for marks in marked):
        return ""
    return "".join(
        f"\n{each.label}: {as_text(each.value)}"
        for each in describe(config, operation, owner, agent)
        if each.schema.get("show_to_model") and each.level and not each.secret and not is_reference(each.value)
    )


def _declaring(operation: Operation, key: str) -> type[Settings]:
    keys = {name: cls for cls in operation.settings for name in cls.model_fields}
    if key not in keys:
        has = f"Its settings are {', '.join(keys)}.{nearest(key, keys)}" if keys else "It declares no settings."
        raise ConfigError(f"{operation.full_name} has no setting {key!r}. {has}")
    return keys[key]


def removal(operation: Operation, key: str, owner: str | None, agent: str | None) -> Change:
    """The change that unsets a value at one level."""
    return Change("setting", dumps([operation.source, _declaring(operation, key).stored_name(), key, owner, agent]))


def assignment(
    config: Config, operation: Operation, key: str, value: object, owner: str | None, agent: str | None
) -> Change:
    """The change that sets a value. Text is read as people type it: `yes`, `12`, or `a, b` for several choices."""
    cls = _declaring(operation, key)
    field = cls.model_fields[key]
    given = value.get_secret_value() if isinstance(value, SecretStr) else plain(value)
    if isinstance(given, str) and _holds(field.annotation, (list, set, frozenset, tuple)):
        given = _several(given)
    if _is_secret(field) and given == "":
        raise ConfigError(f"The setting {key!r} of {operation.full_name} cannot be empty. Unset it instead.")
    require_unmasked(f"The setting {key!r} of {operation.full_name}", given)
    if not is_reference(given):
        if _is_secret(field):
            config.scrubbed.learn(str(given))
        stored = _stored(config, operation.source, cls, owner, agent)
        others = {name: value for name, (_, value) in stored.items() if not is_reference(value)}
        if fault := _fault(cls, key, others | {key: given}):
            raise ConfigError(
                f"The setting {key!r} of {operation.full_name} is not valid: {config.scrubbed.scrub(fault)}."
            )
        if isinstance(given, str) and not _holds(field.annotation, (str, SecretStr, SecretBytes)):
            given = plain(TypeAdapter(field.annotation or str).validate_python(given))
    return Change("setting", removal(operation, key, owner, agent).name, {"value": given, "secret": _is_secret(field)})


def _several(text: str) -> Json:
    try:
        return (
            loads(text) if text.lstrip().startswith("[") else [part.strip() for part in text.split(",") if part.strip()]
        )
    except ValueError:
        return text


def _fault(cls: type[Settings], key: str, values: Mapping[str, Json]) -> str | None:
    """What is wrong with one value. Other keys may still be missing, so their errors do not count."""
    try:
        cls.model_validate(values, by_name=True)
    except ValidationError as error:
        return next((each["msg"] for each in error.errors() if each["loc"][:1] in ((), (key,))), None)
    except Exception as error:
        return repr(error)
    return None
