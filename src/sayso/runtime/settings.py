"""A tool's settings: which level gives each value, building them for a call, and describing them."""

import hmac
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args, get_origin

from pydantic import BaseModel, SecretBytes, SecretStr, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from sayso.core.errors import ConfigError, nearest
from sayso.core.json import Json, JsonObject, as_text, dumps, plain
from sayso.core.operation import Operation
from sayso.core.settings import Settings
from sayso.core.waits import ApprovalWait
from sayso.runtime.config import Config
from sayso.runtime.credentials import is_reference
from sayso.store import Store, Transaction
from sayso.store.repositories import settings as stored_settings
from sayso.store.repositories.settings import SettingId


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


def mentions_type(annotation: Any, types: tuple[type, ...]) -> bool:
    """True if the annotation is one of these types, or has one at any depth, as `list[str] | None` has `str`."""
    if (get_origin(annotation) or annotation) in types:
        return True
    return any(mentions_type(each, types) for each in get_args(annotation))


def is_secret(field: FieldInfo) -> bool:
    return mentions_type(field.annotation, (SecretStr, SecretBytes))


def class_declaring(operation: Operation, key: str) -> type[Settings]:
    """Returns the tool's settings class that has this key. Raises ConfigError if none does."""
    keys = {name: cls for cls in operation.settings for name in cls.model_fields}
    if key not in keys:
        has = f"Its settings are {', '.join(keys)}.{nearest(key, keys)}" if keys else "It declares no settings."
        raise ConfigError(f"{operation.full_name} has no setting {key!r}. {has}")
    return keys[key]


def id_of(operation: Operation, key: str, owner: str | None = None, agent: str | None = None) -> SettingId:
    """Returns the id under which one of the tool's settings is stored at a level."""
    return SettingId(operation.source, class_declaring(operation, key).stored_name(), key, owner or None, agent or None)


def in_effect(
    config: Config,
    source: str,
    cls: type[Settings],
    owner: str | None,
    agent: str | None,
    tx: Transaction | None = None,
) -> dict[str, tuple[SettingId, Json]]:
    """Returns, for each key that has been set, the id and the value of the narrowest level that sets it."""
    stored = config.values.settings_for(source, owner, agent, tx)
    levels = [(None, None), (owner, None), (None, agent), (owner, agent)]
    ids = (SettingId(source, cls.stored_name(), key, *level) for level in levels for key in cls.model_fields)
    return {each.key: (each, stored[each]) for each in ids if each in stored}


async def aresolve(
    config: Config, operation: Operation, owner: str | None, agent: str | None
) -> dict[type[Settings], Settings]:
    """`resolve`, without holding up the event loop for a network."""
    if all(config.values.is_cached((operation.source, cls, owner, agent)) for cls in operation.settings):
        return resolve(config, operation, owner, agent)
    return await config.values.store.aread(partial(resolve, config, operation, owner, agent))


def resolve(
    config: Config, operation: Operation, owner: str | None, agent: str | None, tx: Transaction | None = None
) -> dict[type[Settings], Settings]:
    """Returns the objects that the tool is handed. Raises ConfigError, naming the setting and how to set it."""
    resolved = {}
    for cls in operation.settings:
        build = partial(_build, config, operation, cls, owner, agent)
        settings = config.values.cached((operation.source, cls, owner, agent), build, tx)
        resolved[cls] = operation.fill_settings(settings) if operation.fill_settings else settings
    return resolved


def _build(
    config: Config,
    operation: Operation,
    cls: type[Settings],
    owner: str | None,
    agent: str | None,
    tx: Transaction | None,
) -> Settings:
    scrub, stored = config.secrets.scrub, in_effect(config, operation.source, cls, owner, agent, tx)
    values = {
        key: config.values.reveal(value, tx) if is_reference(value) else value for key, (_, value) in stored.items()
    }
    try:
        settings = cls.model_validate(values, by_name=True)
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0]) if first["loc"] else "KEY"
        fault = "is not set" if first["type"] == "missing" else f"is not valid ({scrub(first['msg'])})"
        raise ConfigError(
            f"The setting {key!r} of {operation.full_name} {fault}. "
            f"Set it with: sayso settings set {operation.full_name} {key}"
        ) from None
    except Exception as error:
        raise ConfigError(f"The settings of {operation.full_name} cannot be checked: {scrub(repr(error))}") from None
    # A default, a prefix or a validator can make a secret that is not in the store.
    for key, value in settings:
        for secret in _secret_texts(value):
            config.secrets.learn(secret, stored[key][0].owner if key in stored else None)
    return settings


def _secret_texts(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, SecretBytes):
        yield value.get_secret_value().decode(errors="replace")
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _secret_texts(item)


def keyed_hash(config: Config, call_id: str, resolved: Mapping[type[Settings], Settings]) -> str:
    """Returns a hash that changes when any of a call's settings does. Testing a guess on it takes the store's key."""
    if not resolved:
        return ""
    values = dumps(_comparable({cls.stored_name(): settings for cls, settings in resolved.items()}))
    return hmac.digest(config.key.secret, f"sayso settings {call_id} {values}".encode(), "sha256")[:16].hex()


def are_as_approved(store: Store, request: ApprovalWait, present_hash: str) -> bool:
    """True if a call's settings are still those under which its approval was requested."""
    if request.settings or not present_hash:
        return request.settings == present_hash
    # A request from store format 1 has no hash. It holds unless the worklog shows a later change.
    return not store.read(partial(stored_settings.any_changed_since, time=request.at))


def _comparable(value: object) -> Json:
    """Returns the value as JSON that is the same in every process, with secrets revealed."""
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
    """Yields each of the tool's settings as it stands for an owner and an agent, with no secret's value."""
    for cls in operation.settings:
        stored, schema = in_effect(config, operation.source, cls, owner, agent), cls.model_json_schema(by_alias=False)
        for key, field in cls.model_fields.items():
            level, value = None, None
            if key in stored:
                setting_id, value = stored[key]
                level = "agent" if setting_id.agent else "owner" if setting_id.owner else "global"
            elif not field.is_required():
                level, value = "default", field.get_default(call_default_factory=True)
            if isinstance(value, Mapping) and is_reference(value) and "secret" in value:
                config.secrets.public.add([str(value["secret"])])  # the name may have the secret's value in it
            secret = is_secret(field)
            yield Setting(
                key=key,
                value=None if secret and not is_reference(value) else config.secrets.scrub(plain(value)),
                level=level,
                secret=secret,
                label=field.title or key.replace("_", " ").capitalize(),
                description=field.description or "",
                schema=_inline(schema["properties"][key], schema.get("$defs", {}), secret),
            )


def _inline(schema: Json, definitions: JsonObject, secret: bool) -> Json:
    """Returns a field's schema with each reference replaced by its target, and without a secret's default."""
    if isinstance(schema, list):
        return [_inline(each, definitions, secret) for each in schema]
    if not isinstance(schema, dict):
        return schema
    target = definitions.get(str(schema.get("$ref", "")).rpartition("/")[2], {})
    dropped = ("$ref", "default") if secret else ("$ref",)
    return {**target, **{key: _inline(each, definitions, secret) for key, each in schema.items() if key not in dropped}}


def shown_to_model(config: Config, operation: Operation, owner: str | None, agent: str | None) -> str:
    """Returns the text that is added to the tool's description, for the settings with `show_to_model`."""
    extras = (field.json_schema_extra for cls in operation.settings for field in cls.model_fields.values())
    if not any(isinstance(extra, dict) and extra.get("show_to_model") for extra in extras):
        return ""
    return "".join(
        f"\n{each.label}: {as_text(each.value)}"
        for each in describe(config, operation, owner, agent)
        if each.schema.get("show_to_model") and each.level and not each.secret and not is_reference(each.value)
    )
