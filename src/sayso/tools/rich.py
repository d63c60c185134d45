"""The parameters that Pydantic describes and builds: models, dataclasses, enums, bounds and the rest."""

import dataclasses
import re
import warnings
from collections import deque
from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import Enum
from functools import cached_property
from inspect import Parameter
from typing import Annotated, Any

import pydantic
import pydantic_core
from pydantic import AliasChoices, BaseModel, Field, RootModel, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import PydanticJsonSchemaWarning
from typing_extensions import TypedDict

from sayso.core.errors import ConfigError
from sayso.core.json import Json, JsonObject, as_text, dumps, leaves
from sayso.tools.checking import invalid, spell


class RichParameters:
    """Some of a function's parameters, as one Pydantic type."""

    def __init__(self, parameters: Sequence[Parameter], namespace: Mapping[str, Any]) -> None:
        try:
            self._adapter, self.schema = _described(parameters, namespace)
        except Exception as error:
            raise _unsupported(parameters, namespace, error) from None
        fields = {p.name: FieldInfo.from_annotation(_with_default(p)) for p in parameters}
        self.keys = {name: _key(name, field) for name, field in fields.items()}
        """Each parameter's name in JSON."""

    @cached_property
    def has_factories(self) -> bool:
        """Whether a default is made anew each time, such as an id or the time, and is more than an empty container."""
        return (
            re.search(r"'default_factory': (?!<class '(list|dict|set|tuple)'>)", repr(self._adapter.core_schema))
            is not None
        )

    def build(self, given: JsonObject) -> tuple[dict[str, Any], JsonObject]:
        """The instances by parameter, and the same as JSON. Raises InvalidArguments."""
        try:
            values = self._adapter.validate_json(dumps({key: given[key] for key in self.keys.values() if key in given}))
        except pydantic.ValidationError as error:
            problems = error.errors(include_url=False, include_input=False, include_context=False)
            raise invalid(f"{spell(p['loc'])}: {p['msg'].removeprefix('Value error, ')}" for p in problems) from None
        return values, {self.keys[name]: _as_json(value, given) for name, value in values.items()}


def _with_default(parameter: Parameter) -> Any:
    default = parameter.default
    if default is Parameter.empty:
        return parameter.annotation
    return Annotated[parameter.annotation, default if isinstance(default, FieldInfo) else Field(default)]


def _described(parameters: Sequence[Parameter], namespace: Mapping[str, Any]) -> tuple[TypeAdapter[Any], JsonObject]:
    # A TypedDict, because a model's fields cannot be called `schema`, `model_config` or `_x`.
    holder = TypedDict("Arguments", {p.name: _with_default(p) for p in parameters})  # type: ignore[misc]
    adapter: TypeAdapter[Any] = TypeAdapter(holder)
    adapter.rebuild(_types_namespace=namespace)
    if "'type': 'generator'" in repr(adapter.core_schema):
        raise ConfigError("an Iterable can be read only once, so policy could not see it")
    with warnings.catch_warnings(action="ignore", category=PydanticJsonSchemaWarning):  # a default that is no JSON
        return adapter, _tidied(adapter.json_schema())


def _unsupported(parameters: Sequence[Parameter], namespace: Mapping[str, Any], error: Exception) -> ConfigError:
    for parameter in parameters:
        try:
            _described([parameter], namespace)
        except Exception as own:
            cause = str(own).partition("\n")[0].partition(". Set `arbitrary")[0].rstrip(".")
            return ConfigError(
                f"The type of {parameter.name!r} has no JSON form ({cause}). Use text, numbers, booleans, enums, "
                "lists, dictionaries, dataclasses or Pydantic models; take anything else from Settings or self."
            )
    return ConfigError(f"Its parameters have no JSON Schema: {error}")


def _tidied(schema: Json) -> Json:
    """Without titles, and with no room for undeclared keys. Only subschemas are visited, never names or defaults."""
    if isinstance(schema, list):
        return [_tidied(member) for member in schema]
    if not isinstance(schema, dict):
        return schema
    tidy = {key: value for key, value in schema.items() if key != "title"}
    for key in tidy.keys() & {"properties", "patternProperties", "$defs"}:
        tidy[key] = {name: _tidied(member) for name, member in tidy[key].items()}
    for key in tidy.keys() & {
        "items",
        "prefixItems",
        "additionalProperties",
        "propertyNames",
        "anyOf",
        "oneOf",
        "allOf",
    }:
        tidy[key] = _tidied(tidy[key])
    if "properties" in tidy or "patternProperties" in tidy:
        tidy.setdefault("additionalProperties", False)
    return tidy


def _key(name: str, field: object) -> str:
    alias = getattr(field, "validation_alias", None)
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


def _as_json(value: Any, given: JsonObject) -> Json:
    """What the value holds, under the schema's keys. A model's own serializers could hide or change a field."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, RootModel):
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


def _scalar(value: Any, given: JsonObject) -> Json:
    if isinstance(value, Enum):
        return _as_json(value.value, given)
    if isinstance(value, Decimal) and value.is_finite() and Decimal(repr(float(value))) == value:
        return float(value)  # so that a condition can compare money, and a limit add it up
    if hasattr(value, "get_secret_value") and value.get_secret_value() in leaves(given):
        return value.get_secret_value()  # the caller sent it; a secret that is the code's default stays masked
    return pydantic_core.to_jsonable_python(value, serialize_unknown=True)
