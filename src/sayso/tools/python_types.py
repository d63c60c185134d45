"""Pydantic's part in a Python tool: the JSON Schema of its parameters, and instances built from its arguments."""

import dataclasses
import math
import re
import sys
import warnings
from collections import deque
from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import Enum
from functools import cached_property
from inspect import Parameter
from typing import Annotated, Any, get_origin

import pydantic
import pydantic_core
from pydantic import AliasChoices, BaseModel, Field, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, PydanticJsonSchemaWarning
from typing_extensions import TypedDict

from sayso.core.errors import ConfigError
from sayso.core.json import Json, JsonObject, as_text, dumps, leaves
from sayso.schema.walk import COMBINATORS, nodes
from sayso.tools.validation import format_path, invalid_arguments

_GENERATED_KEYWORDS = frozenset(
    {*COMBINATORS, "$defs", "items", "prefixItems"}
    | {"properties", "patternProperties", "additionalProperties", "propertyNames"}
)
"""The keywords under which Pydantic puts subschemas."""


class ParameterTypes:
    """A function's parameters as one Pydantic type."""

    def __init__(self, parameters: Sequence[Parameter], namespace: Mapping[str, Any]) -> None:
        try:
            self._adapter, self.schema = _adapter_and_schema(parameters, namespace)
        except Exception as error:
            raise _unsupported(parameters, namespace, error) from None
        keys = {parameter.name: _parameter_key(parameter) for parameter in parameters}
        self.keys = {name: key for name, key in keys.items() if key in self.schema["properties"]}
        """The name in JSON of each parameter, except those that `SkipJsonSchema` hides."""

    @cached_property
    def has_default_factories(self) -> bool:
        """Whether any default is made for each call, such as an id or the time. Empty containers do not count."""
        factory = r"'default_factory': (?!<class '(list|dict|set|tuple)'>)"
        return re.search(factory, repr(self._adapter.core_schema)) is not None

    def build(self, given: JsonObject) -> tuple[dict[str, Any], JsonObject]:
        """Return each parameter's Python value, and the same values as JSON. Raises InvalidArguments."""
        try:
            values = self._adapter.validate_json(dumps(given))
        except pydantic.ValidationError as error:
            problems = error.errors(include_url=False, include_input=False, include_context=False)
            raise invalid_arguments(
                f"{format_path(p['loc'])}: {p['msg'].removeprefix('Value error, ')}" for p in problems
            ) from None
        json = {}
        for name, key in self.keys.items():
            try:
                json[key] = _as_json(values[name], given)
            except OverflowError:
                raise invalid_arguments([f"{format_path((key,))} is too large"]) from None
        return values, json


class _SchemaGenerator(GenerateJsonSchema):
    """Pydantic's generator, without work whose result is not needed. Every tool pays for this at start-up."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        return dft if dft is None or type(dft) in (str, int, bool) else super().encode_default(dft)


def _with_default(parameter: Parameter) -> Any:
    default = parameter.default
    if default is Parameter.empty:
        return parameter.annotation
    return Annotated[parameter.annotation, default if isinstance(default, FieldInfo) else Field(default)]


def _parameter_key(parameter: Parameter) -> str:
    may_have_alias = get_origin(parameter.annotation) is Annotated or isinstance(parameter.default, FieldInfo)
    return (
        _key(parameter.name, FieldInfo.from_annotation(_with_default(parameter))) if may_have_alias else parameter.name
    )


def _adapter_and_schema(
    parameters: Sequence[Parameter], namespace: Mapping[str, Any]
) -> tuple[TypeAdapter[Any], JsonObject]:
    # A TypedDict, because a model's fields cannot be called `schema`, `model_config` or `_x`.
    holder = TypedDict("Arguments", {p.name: _with_default(p) for p in parameters})  # type: ignore[misc]
    adapter: TypeAdapter[Any] = TypeAdapter(holder)
    adapter.rebuild(_types_namespace=namespace)
    if "'type': 'generator'" in repr(adapter.core_schema):
        raise ConfigError("an Iterable can be read only once, so policy could not see it")
    with warnings.catch_warnings(action="ignore", category=PydanticJsonSchemaWarning):  # a default that is not JSON
        return adapter, _tidy(adapter.json_schema(schema_generator=_SchemaGenerator))


def _unsupported(parameters: Sequence[Parameter], namespace: Mapping[str, Any], error: Exception) -> ConfigError:
    """Return an error that names the first parameter for which Pydantic has no JSON Schema."""
    for parameter in parameters:
        try:
            _adapter_and_schema([parameter], namespace)
        except Exception as own:
            cause = str(own).partition("\n")[0].partition(". Set `arbitrary")[0].rstrip(".")
            return ConfigError(
                f"The type of {parameter.name!r} has no JSON form ({cause}). Use text, numbers, booleans, enums, "
                "lists, dictionaries, dataclasses or Pydantic models; take anything else from Settings or self."
            )
    return ConfigError(f"Its parameters have no JSON Schema: {error}")


def _tidy(schema: JsonObject) -> JsonObject:
    """Remove titles and forbid undeclared keys, in place. Conditions that a user wrote by hand are left alone."""
    for node in nodes(schema, keywords=_GENERATED_KEYWORDS):
        node.pop("title", None)
        if "properties" in node or "patternProperties" in node:
            node.setdefault("additionalProperties", False)
    return schema


def _key(name: str, field: object) -> str:
    """Return a field's name in JSON: its first alias that is a plain name, or else its own name."""
    alias = getattr(field, "validation_alias", None)
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


def _as_json(value: Any, given: JsonObject) -> Json:
    """Return the value as JSON under the schema's keys. A model's own serializers could hide or change a field."""
    if type(value) is float and math.isinf(value) and _has_huge_integer(given):
        raise OverflowError  # Pydantic has rounded the integer to infinity
    if value is None or type(value) in (str, int, float, bool):
        return value
    if getattr(type(value), "__pydantic_root_model__", False):  # importing RootModel would slow every start
        return _as_json(value.root, given)
    if isinstance(value, BaseModel):
        declared = type(value).__pydantic_fields__
        held = [*((name, getattr(value, name)) for name in declared), *(value.__pydantic_extra__ or {}).items()]
        return {_key(name, declared.get(name)): _as_json(item, given) for name, item in held}
    if isinstance(value, list | tuple | deque):
        return [_as_json(item, given) for item in value]
    if dataclasses.is_dataclass(value):
        infos = getattr(value, "__pydantic_fields__", {})
        taken = (field for field in dataclasses.fields(value) if field.init)
        return {_key(f.name, infos.get(f.name, f.default)): _as_json(getattr(value, f.name), given) for f in taken}
    if isinstance(value, Mapping):
        return {as_text(_as_json(key, given)): _as_json(item, given) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted((_as_json(item, given) for item in value), key=dumps)
    return _scalar(value, given)


def _has_huge_integer(value: Json) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_huge_integer, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and abs(value) > sys.float_info.max


def _scalar(value: Any, given: JsonObject) -> Json:
    if isinstance(value, Enum):
        return _as_json(value.value, given)
    if isinstance(value, Decimal) and value.is_finite() and Decimal(repr(float(value))) == value:
        return float(value)  # so that a condition can compare money, and a limit add it up
    if hasattr(value, "get_secret_value") and value.get_secret_value() in leaves(given):
        return value.get_secret_value()  # the caller sent it; a secret that is the code's default stays masked
    return pydantic_core.to_jsonable_python(value, serialize_unknown=True)
