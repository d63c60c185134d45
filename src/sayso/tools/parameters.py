"""A Python function's parameters as a JSON Schema, and JSON as that function's arguments."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from inspect import Parameter
from typing import Any

from sayso.core.errors import ConfigError, InvalidArguments
from sayso.core.json import Json, JsonObject, leaves
from sayso.core.operation import Arguments
from sayso.schema.view import SchemaView
from sayso.tools.python_types import ParameterTypes
from sayso.tools.signature import namespace_of
from sayso.tools.validation import ArgumentValidator


def _starts_with_a_date(text: str) -> bool:
    return re.match(r"\d{4}-\d\d-\d\d", text) is not None


# Pydantic parses these formats, so the schema's check is loose: the standard would insist on a time zone. A date must
# still look like one, or Pydantic would read "2024" as seconds since 1970.
_FORMATS = dict.fromkeys(("date", "date-time"), _starts_with_a_date) | dict.fromkeys(("time", "duration", "uri"), bool)
_MASKED_SECRET = "*" * 10


class Parameters:
    """The parameters that the model fills in. Their annotations are already evaluated."""

    def __init__(
        self, function: Callable[..., Any], parameters: Sequence[Parameter], descriptions: Mapping[str, str]
    ) -> None:
        self._types = ParameterTypes(parameters, namespace_of(function))
        self.schema = self._schema(descriptions)
        try:
            self._validator = ArgumentValidator(self.schema, validate_formats=True, formats=_FORMATS)
        except ValueError as error:  # a pattern or a hand-written part may not be valid JSON Schema
            raise ConfigError(f"Its schema cannot be used: {str(error).splitlines()[0]}") from None

    def _schema(self, descriptions: Mapping[str, str]) -> JsonObject:
        generated, properties = self._types.schema, {}
        for name, key in self._types.keys.items():
            properties[key] = generated["properties"][key]
            if name in descriptions and "description" not in properties[key]:
                properties[key] = properties[key] | {"description": descriptions[name]}
        schema: JsonObject = {"type": "object", "properties": properties}
        if "required" in generated:
            schema["required"] = [key for key in properties if key in generated["required"]]
        schema["additionalProperties"] = False
        if "$defs" in generated:
            schema["$defs"] = generated["$defs"]
        return schema

    def parse(self, sent: JsonObject) -> Arguments:
        """Repair, check and build the arguments. Raises InvalidArguments."""
        arguments = self._parse(sent)
        if self._types.has_default_factories:
            # The id or the time that an approver saw must be the one that the tool gets when it is parsed again.
            with suppress(InvalidArguments):
                again = self._parse(_with_factory_defaults(arguments.given, arguments.json, self._validator.view))
                return replace(again, repaired=arguments.repaired)
        return arguments

    def _parse(self, sent: JsonObject) -> Arguments:
        given, repaired = self._validator.check(sent)
        values, json = self._types.build(given)
        return Arguments(json, values, given, repaired)


def _with_factory_defaults(given: Json, built: Json, view: SchemaView) -> Json:
    """Return what was sent, plus what default factories added: the defaults that the schema does not state."""
    if isinstance(given, list) and isinstance(built, list) and len(given) == len(built):
        return [_with_factory_defaults(one, other, view.item) for one, other in zip(given, built, strict=True)]
    if isinstance(given, dict) and isinstance(built, dict):
        left_out = (name for name in view.fields if name in built and name not in given and name not in view.defaults)
        made = {name: built[name] for name in left_out if _MASKED_SECRET not in leaves(built[name])}
        sent = {key: _with_factory_defaults(item, built.get(key), view.field(key)) for key, item in given.items()}
        return sent | made
    return given
