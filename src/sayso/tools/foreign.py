"""Parsing arguments for a JSON Schema that Sayso did not generate: a remote tool's, or one given to `from_schema`."""

import copy
from collections.abc import Callable

from sayso.core.errors import ConfigError
from sayso.core.json import Json, JsonObject
from sayso.core.operation import Arguments
from sayso.schema.adapt import portable
from sayso.schema.dialects import upgraded
from sayso.schema.loosen import dangling, drop_dangling
from sayso.schema.view import SchemaView
from sayso.tools.validation import ArgumentValidator, clip, invalid_arguments, undeclared_message


def foreign_parser(schema: JsonObject, *, remote: bool = False) -> Callable[[JsonObject], Arguments]:
    """Return a function that validates arguments against the schema. Raises ConfigError if none could be valid.

    An undeclared argument is invalid, unless the schema allows extra keys or lists no properties at all. A reference
    that leads nowhere is an error, unless the schema is `remote`: its server then checks that value.
    """
    validator = _compile(schema, remote)
    schema, view = validator.schema, validator.view
    if view.types is not None and "object" not in view.types:
        raise ConfigError('The schema must describe an object: give it "type": "object".')
    if schema.get("additionalProperties") is False and not schema.get("patternProperties"):
        for name in schema.get("required", ()):
            if name not in schema.get("properties", ()):
                raise ConfigError(f"The schema requires {name!r} and also forbids it. Add it to the properties.")
    known = None if view.is_open else dict.fromkeys([*view.fields, *validator.by_alias])
    has_defaults = "'default'" in repr(schema)

    def parse(sent: JsonObject) -> Arguments:
        if known is not None and isinstance(sent, dict) and not sent.keys() <= known.keys():
            raise invalid_arguments(undeclared_message((name,), known) for name in sent if name not in known)
        given, repaired = validator.check(sent)
        # The tool gets a copy, so that what it does to its arguments does not change the record.
        return Arguments(_with_defaults(given, view) if has_defaults else given, _copy(given), given, repaired)

    return parse


def _compile(schema: JsonObject, remote: bool) -> ArgumentValidator:
    if not isinstance(schema, dict):
        raise ConfigError(
            f'The schema must be a JSON object such as {{"type": "object"}}, not {type(schema).__name__}.'
        )
    try:
        schema = upgraded(schema)
        try:
            validator = ArgumentValidator(schema, validate_formats=False)
        except ValueError:
            if not remote or any(node is schema for node in dangling(schema)):  # at the root, nothing would be known
                raise
            drop_dangling(schema)
            validator = ArgumentValidator(schema, validate_formats=False)
        portable(schema)  # the validator skips unused parts, and an error there would later fail the whole tool list
        return validator
    except Exception as error:
        place = "/".join(map(str, getattr(error, "instance_path", ())))
        where = f" at {place}" if place else ""
        problem = clip(str(error).partition("\n")[0], 300)
        raise ConfigError(f"The schema cannot be used{where}: {problem}") from None


def _copy(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _with_defaults(value: Json, view: SchemaView) -> Json:
    """Return the value with the schema's defaults filled in, at every depth."""
    if not view.parts:
        return value
    if isinstance(value, list):
        return [_with_defaults(item, view.item) for item in value]
    if isinstance(value, dict):
        absent = {name: copy.deepcopy(default) for name, default in view.defaults.items() if name not in value}
        return {name: _with_defaults(item, view.field(name)) for name, item in value.items()} | absent
    return value
