"""A Python function's parameters as a JSON Schema, and JSON as that function's arguments."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from inspect import Parameter
from typing import TYPE_CHECKING, Any

from sayso.core.errors import ConfigError, InvalidArguments
from sayso.core.json import Json, JsonObject, leaves
from sayso.core.operation import Arguments
from sayso.schema.view import SchemaView
from sayso.tools.checking import Checker
from sayso.tools.plain import Plain, plain_type
from sayso.tools.signature import namespace_of

if TYPE_CHECKING:
    from sayso.tools.rich import RichParameters


def _starts_with_a_date(text: str) -> bool:
    return re.match(r"\d{4}-\d\d-\d\d", text) is not None


# Pydantic reads these formats, but would take "2024" for seconds since 1970. The standard would insist on time zones.
_FORMATS = dict.fromkeys(("date", "date-time"), _starts_with_a_date) | dict.fromkeys(("time", "duration", "uri"), bool)
_MASKED_SECRET = "*" * 10


class Parameters:
    """The parameters that the model fills in. Their annotations are already evaluated."""

    def __init__(self, function: Callable[..., Any], parameters: Sequence[Parameter], words: Mapping[str, str]) -> None:
        self._plain: list[tuple[str, Plain, Any]] = []
        others = []
        for parameter in parameters:
            default = parameter.default
            simple = default is Parameter.empty or default is None or type(default) in (str, int, bool)
            if (simple or (type(default) is float and default - default == 0)) and (
                kind := plain_type(parameter.annotation)
            ):
                self._plain.append((parameter.name, kind, default))
            else:
                others.append(parameter)
        self._rich: RichParameters | None = None
        if others:
            from sayso.tools import rich

            self._rich = rich.RichParameters(others, namespace_of(function))
        self.schema = self._schema(parameters, words)
        if others:  # a pattern or a hand-written part may be no JSON Schema; plain types always are
            try:
                self._checker  # noqa: B018
            except ValueError as error:
                raise ConfigError(f"Its schema cannot be used: {str(error).splitlines()[0]}") from None

    def _schema(self, parameters: Sequence[Parameter], words: Mapping[str, str]) -> JsonObject:
        rich, keys = (self._rich.schema, self._rich.keys) if self._rich else ({}, {})
        described, required = dict(rich.get("properties", {})), set(rich.get("required", ()))
        for name, kind, default in self._plain:
            if default is Parameter.empty:
                required.add(name)
            described[name] = kind.schema if default is Parameter.empty else kind.schema | {"default": default}
        properties = {}
        for name in (parameter.name for parameter in parameters):
            if (key := keys.get(name, name)) in described:
                own = described[key]
                properties[key] = (
                    own | {"description": words[name]} if name in words and "description" not in own else own
                )
        schema: JsonObject = {"type": "object", "properties": properties}
        if required:
            schema["required"] = [key for key in properties if key in required]
        return schema | {"additionalProperties": False} | ({"$defs": rich["$defs"]} if "$defs" in rich else {})

    @cached_property
    def _checker(self) -> Checker:
        return Checker(self.schema, validate_formats=True, formats=_FORMATS)

    def parse(self, sent: JsonObject) -> Arguments:
        """Repairs, checks and builds the arguments. Raises InvalidArguments."""
        arguments = self._parse(sent)
        if self._rich and self._rich.has_factories:
            # The id or the time that an approver saw must be the one that the tool gets when it is parsed again.
            with suppress(InvalidArguments):
                again = self._parse(_with_made_defaults(arguments.given, arguments.json, self._checker.view))
                return replace(again, repaired=arguments.repaired)
        return arguments

    def _parse(self, sent: JsonObject) -> Arguments:
        given, repaired = self._checker.check(sent)
        values, json = self._rich.build(given) if self._rich else ({}, {})
        for name, kind, default in self._plain:
            try:
                value = values[name] = kind.convert(given[name]) if name in given else default
            except OverflowError:
                raise InvalidArguments(f"{name!r} is too large.") from None
            json[name] = kind.convert(value) if type(value) is list else value  # the tool may change its own list
        if self._rich and self._plain:
            json = {key: json[key] for key in self.schema["properties"] if key in json}
        return Arguments(json, values, given, repaired)


def _with_made_defaults(given: Json, built: Json, view: SchemaView) -> Json:
    """What was sent, and what factories added: those are the defaults that the schema does not state."""
    if isinstance(given, list) and isinstance(built, list) and len(given) == len(built):
        return [_with_made_defaults(one, other, view.item) for one, other in zip(given, built, strict=True)]
    if isinstance(given, dict) and isinstance(built, dict):
        left_out = (name for name in view.fields if name in built and name not in given and name not in view.defaults)
        made = {name: built[name] for name in left_out if _MASKED_SECRET not in leaves(built[name])}
        return {key: _with_made_defaults(item, built.get(key), view.field(key)) for key, item in given.items()} | made
    return given
