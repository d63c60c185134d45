"""Checking a setting's new value, and making the change that stores or removes it."""

from collections.abc import Mapping

from pydantic import SecretBytes, SecretStr, TypeAdapter, ValidationError

from sayso.core.errors import ConfigError
from sayso.core.json import Json, loads, plain
from sayso.core.operation import Operation
from sayso.core.secrets import Secrets, require_unmasked
from sayso.core.settings import Settings
from sayso.core.values import require_text
from sayso.runtime.changes import SettingChange
from sayso.runtime.config import Config
from sayso.runtime.credentials import is_reference, texts_in
from sayso.runtime.settings import class_declaring, id_of, in_effect, is_secret, mentions_type


def require_level(owner: str | None, agent: str | None) -> None:
    """Raises ConfigError for a name that no caller can have."""
    require_text("An owner", owner, optional=True)
    require_text("An agent", agent, optional=True)


def removal(operation: Operation, key: str, owner: str | None, agent: str | None) -> SettingChange:
    """Returns the change that unsets a value at one level."""
    return SettingChange(id_of(operation, key, owner, agent), unset=True)


def assignment(
    config: Config, operation: Operation, key: str, value: object, owner: str | None, agent: str | None
) -> SettingChange:
    """Returns the change that sets a value. Text is read as people type it: `yes`, `12`, or `a, b` for a list."""
    require_level(owner, agent)
    cls, what = class_declaring(operation, key), f"The setting {key!r} of {operation.full_name}"
    field, given = cls.model_fields[key], plain(_revealed(value))
    if isinstance(given, str) and mentions_type(field.annotation, (list, set, frozenset, tuple)):
        given = _as_list(given)
    if is_secret(field) and given == "":
        raise ConfigError(f"{what} cannot be empty. Unset it instead.")
    require_unmasked(what, given)
    if is_reference(given):
        if not all(isinstance(part, str) for part in given.values()):
            raise ConfigError(f"{what} is not valid: a secret's name, a variable's name and a prefix are text.")
    else:
        stored = in_effect(config, operation.source, cls, owner or None, agent or None)
        others = {name: other for name, (_, other) in stored.items() if not is_reference(other)}
        if fault := _fault(cls, key, others | {key: given}):
            # A value that is refused is masked in this message alone, or it would go on blocking calls.
            refused = Secrets()
            for text in texts_in(given) if is_secret(field) else ():
                refused.learn(text)
            raise ConfigError(f"{what} is not valid: {config.secrets.scrub(refused.scrub(fault))}.")
        if isinstance(given, str) and not mentions_type(field.annotation, (str, SecretStr, SecretBytes)):
            given = plain(TypeAdapter(field.annotation or str).validate_python(given))
    return SettingChange(id_of(operation, key, owner, agent), given, is_secret(field))


def _revealed(value: object) -> object:
    """Returns the value with its secrets as text. Pydantic would write asterisks in their place."""
    if isinstance(value, SecretStr | SecretBytes):
        return value.get_secret_value()
    if isinstance(value, list | tuple | set | frozenset):
        return [_revealed(item) for item in value]
    return value


def _as_list(text: str) -> Json:
    """Returns the items of a JSON list or of `a, b`. Text that is neither is left for validation to refuse."""
    if not text.lstrip().startswith("["):
        return [part.strip() for part in text.split(",") if part.strip()]
    try:
        return loads(text)
    except ValueError:
        return text


def _fault(cls: type[Settings], key: str, values: Mapping[str, Json]) -> str | None:
    """Returns what is wrong with one key's value. Other keys may still be missing, so their errors do not count."""
    try:
        cls.model_validate(values, by_name=True)
    except ValidationError as error:
        return next((each["msg"] for each in error.errors() if each["loc"][:1] in ((), (key,))), None)
    except Exception as error:
        return repr(error)
    return None
