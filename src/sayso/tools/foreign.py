"""Arguments for a JSON Schema that someone else wrote."""

import copy
from collections.abc import Callable

from sayso.core.errors import ConfigError
from sayso.core.json import Json, JsonObject
from sayso.core.operation import Arguments
from sayso.schema.adapt import portable
from sayso.schema.dialects import upgraded
from sayso.schema.loosen import dangling, drop_dangling
from sayso.schema.view import SchemaView
from sayso.tools.checking import Checker, clip, invalid, undeclared


def foreign_parser(schema: JsonObject, *, remote: bool = False) -> Callable[[JsonObject], Arguments]:
    """Checks arguments against the schema as it is written. Raises ConfigError if none could ever fit.

    An undeclared argument is invalid, unless the schema says that it takes extras or lists no properties at all.
    A reference that leads nowhere is an error, unless the schema is `remote`: its server then checks that value.
    """
    checker = _compiled(schema, remote)
    schema, view = checker.schema, checker.view
    if view.types is not None and "object" not in view.types:
        raise ConfigError('The schema must describe an object: give it "type": "object".')
    if schema.get("additionalProperties") is False and not schema.get("patternProperties"):
        for name in schema.get("required", ()):
            if name not in schema.get("properties", ()):
                raise ConfigError(f"The schema requires {name!r} and also forbids it. Add it to the properties.")
    known = None if view.is_open else dict.fromkeys([*view.fields, *checker.by_alias])
    has_defaults = "'default'" in repr(schema)

    def parse(sent: JsonObject) -> Arguments:
        if known is not None and isinstance(sent, dict) and not sent.keys() <= known.keys():
            raise invalid(undeclared((name,), known) for name in sent if name not in known)
        given, repaired = checker.check(sent)
        # The tool gets a copy, so that what it does to its arguments does not change the record.
        return Arguments(_filled(given, view) if has_defaults else given, _copied(given), given, repaired)

    return parse


def _compiled(schema: JsonObject, remote: bool) -> Checker:
    if not isinstance(schema, dict):
        raise ConfigError(
            f'The schema must be a JSON object such as {{"type": "object"}}, not {type(schema).__name__}.'
        )
    try:
        schema = upgraded(schema)
        try:
            checker = Checker(schema, validate_formats=False)
        except ValueError:
            if not remote or any(node is schema for node in dangling(schema)):  # at the root, nothing would be known
                raise
            drop_dangling(schema)
            checker = Checker(schema, validate_formats=False)
        portable(schema)  # the validator skips parts that it never uses, and a fault in those would fail a whole list
        return checker
    except Exception as error:
        place = "/".join(map(str, getattr(error, "instance_path", ())))
        problem = clip(str(error).partition("\n")[0], 300)
        raise ConfigError(f"The schema cannot be used{place and f' at {place}'}: {problem}") from None


def _copied(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if isinstance(value, list) else value


def _filled(value: Json, view: SchemaView) -> Json:
    """The value with the schema's defaults, at every depth."""
    if not view.parts:
        return value
    if isinstance(value, list):
        return [_filled(item, view.item) for item in value]
    if isinstance(value, dict):
        absent = {name: copy.deepcopy(default) for name, default in view.defaults.items() if name not in value}
        return {name: _filled(item, view.field(name)) for name, item in value.items()} | absent
    return value
