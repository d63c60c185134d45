"""The type of a value in a condition, as far as a JSON Schema tells it."""

from functools import cached_property
from typing import Any

from sayso.core.json import Json, JsonObject

_TYPE_OF = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}


class Kind:
    """A value that fits one of some schemas. With no schema, nothing is known about it."""

    def __init__(self, *schemas: Json, root: JsonObject | None = None) -> None:
        self._schemas = schemas
        self._root = root or {}
        self._family: dict[tuple[int, ...], Kind] = {}

    def _kind(self, schemas: list[Json]) -> "Kind":
        """Kinds are shared, or a recursive schema would grow a new one for every path that is ever sent."""
        if (kind := self._family.get(key := tuple(map(id, schemas)))) is None:
            kind = self._family[key] = Kind(*schemas, root=self._root)
            kind._family = self._family
        return kind

    @cached_property
    def _parts(self) -> list[JsonObject]:
        """The schemas and all that they refer to or combine, without those that only refer or combine."""
        parts, seen, waiting = [], set(), list(self._schemas)
        for schema in waiting:
            if schema is not False and id(schema) not in seen:
                seen.add(id(schema))
                part = schema if isinstance(schema, dict) else {}
                more = [m for key in ("allOf", "anyOf", "oneOf") for m in _entry(part, key, list)]
                more += [self._target(part["$ref"])] if "$ref" in part else []
                waiting += more + [part[key] for key in ("then", "else") if key in part]
                if not more or part.keys() & {"type", "properties", "additionalProperties"}:
                    parts.append(part)
        return parts

    def _target(self, reference: Json) -> Json:
        start, *steps = str(reference).split("/")
        node: Json = self._root if start == "#" else {}
        for step in steps:
            node = node.get(step.replace("~1", "/").replace("~0", "~"), {}) if isinstance(node, dict) else {}
        return node

    @cached_property
    def _stated(self) -> frozenset[str]:
        each = [_types(part) for part in self._parts]
        return frozenset().union(*each) if all(each) else frozenset()

    @cached_property
    def types(self) -> frozenset[str]:
        """The JSON types that it may have, with integers as numbers. Empty: any."""
        return frozenset("number" if name == "integer" else name for name in self._stated)

    @cached_property
    def number(self) -> type | None:
        """What a number here is in CEL, whether it was spelled 5 or 5.0."""
        return float if "number" in self._stated else int if "integer" in self._stated else None

    @cached_property
    def choices(self) -> list[Json] | None:
        """All the values that it may have, if the schema lists them."""
        each = [_choices(part) for part in self._parts if part.get("type") != "null"]
        return [choice for some in each for choice in some] if each and all(each) else None

    @cached_property
    def fields(self) -> dict[str, "Kind"]:
        """An object's declared keys."""
        declared: dict[str, list[Json]] = {}
        for part in self._parts:
            for name, schema in _entry(part, "properties", dict).items():
                declared.setdefault(name, []).append(schema)
            for name in _entry(part, "required", list):
                declared.setdefault(str(name), [])
        return {name: self._kind(schemas) for name, schemas in declared.items()}

    @cached_property
    def extra(self) -> "Kind | None":
        """The values of an object's other keys. None if it is not meant to have any."""
        extras = []
        for part in self._parts:
            stated = part.get("additionalProperties", part.get("unevaluatedProperties"))
            extras += _entry(part, "patternProperties", dict).values()
            if stated not in (None, False):
                extras.append(stated)
            elif stated is None and "properties" not in part and "object" in _types(part) and not self.fields:
                extras.append(True)
        if extras or not (self.fields or self.types):
            return self._kind(extras)
        return None

    @cached_property
    def item(self) -> "Kind":
        """An array's items."""
        items: list[Json] = []
        for part in self._parts:
            first = _entry(part, "prefixItems", list) or _entry(part, "items", list)
            if first or "array" in _types(part):
                items += first + ([_entry(part, "items", dict)] if len(first) != part.get("maxItems") else [])
        return self._kind(items)


ANYTHING = Kind()


def of_type(*types: str) -> Kind:
    """A value of one of these JSON types."""
    return Kind({"type": list(types)})


def _entry(part: JsonObject, key: str, kind: type) -> Any:
    return part[key] if isinstance(part.get(key), kind) else kind()


def _choices(part: JsonObject) -> list[Json]:
    return [part["const"]] if "const" in part else list(_entry(part, "enum", list))


def _types(part: JsonObject) -> set[str]:
    if stated := part.get("type"):
        return set(map(str, stated if isinstance(stated, list) else [stated]))
    return {_TYPE_OF.get(type(choice), "object") for choice in _choices(part)}
