"""What a JSON Schema says about one place in a value, with references and unions followed."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from sayso.core.json import Json, JsonObject
from sayso.schema.walk import resolve

_TYPE_OF = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}


class Shape:
    """All the subschemas that may apply at one place. It describes; it does not validate."""

    def __init__(self, root: JsonObject, schemas: list[Json], family: dict[tuple[int, ...], "Shape"]) -> None:
        self._root = root
        self._schemas = schemas
        self._family = family
        self.ways = max(1, sum(isinstance(schema, dict) for schema in schemas))
        """How many members of the union above describe this place."""

    @classmethod
    def of(cls, schema: JsonObject) -> "Shape":
        """The shape of the whole value."""
        return cls(schema, [schema], {})

    def _shape(self, schemas: Iterable[Json]) -> "Shape":
        """Shapes are shared, or a recursive schema would grow a new one for every path that is ever sent."""
        members = list(schemas)
        if (key := tuple(map(id, members))) not in self._family:
            self._family[key] = Shape(self._root, members, self._family)
        return self._family[key]

    @cached_property
    def parts(self) -> list[JsonObject]:
        """The subschemas, and all that they refer to or combine."""
        found: dict[int, JsonObject] = {}
        waiting = list(self._schemas)
        for part in waiting:
            if isinstance(part, dict) and id(part) not in found:
                found[id(part)] = part
                waiting += [resolve(self._root, part.get("$ref")), part.get("then"), part.get("else")]
                waiting += [member for key in ("allOf", "anyOf", "oneOf") for member in _list(part.get(key))]
                waiting += [s for key in ("dependentSchemas", "dependencies") for s in _map(part.get(key)).values()]
        return list(found.values())

    @cached_property
    def types(self) -> frozenset[str] | None:
        """The JSON types that the value may have. None: any."""
        return _union(self._types(schema, ()) for schema in self._schemas) or None

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The keys that are declared for an object."""
        required = (name for part in self.parts for name in _list(part.get("required")))
        return tuple(dict.fromkeys([*self._declared, *required]))

    @cached_property
    def open(self) -> bool:
        """Whether an object is meant to have other keys too: the schema says so, or lists none."""
        extras = [
            part[k] for part in self.parts for k in ("additionalProperties", "unevaluatedProperties") if k in part
        ]
        if any(extra is not False for extra in extras) or any(part.get("patternProperties") for part in self.parts):
            return True
        return not extras and not any("properties" in part for part in self.parts)

    @cached_property
    def defaults(self) -> JsonObject:
        """The default of each key whose declarations agree on one."""
        agreed = {}
        for name, schemas in self._declared.items():
            each = (next((part for part in self._shape([s]).parts if "default" in part), None) for s in schemas)
            stated = [part["default"] for part in each if part]
            if stated and all(default == stated[0] for default in stated):
                agreed[name] = stated[0]
        return agreed

    @cached_property
    def item(self) -> "Shape":
        """The shape of an array's items."""
        return self._shape(schema for part in self.parts for schema in _item_schemas(part))

    def field(self, name: str) -> "Shape":
        """The shape of the value under a key."""
        return self._fields.get(name) or self._extra

    @cached_property
    def _extra(self) -> "Shape":
        return self._shape(schema for part in self.parts for schema in _extra_schemas(part))

    @cached_property
    def _declared(self) -> dict[str, list[Json]]:
        declared: dict[str, list[Json]] = {}
        for part in self.parts:
            for name, schema in _map(part.get("properties")).items():
                declared.setdefault(name, []).append(schema)
        return declared

    @cached_property
    def _fields(self) -> dict[str, "Shape"]:
        """A key may also be one of the extras of another member of a union."""
        fields = {}
        for name, schemas in self._declared.items():
            others = (part for part in self.parts if name not in _map(part.get("properties")))
            fields[name] = self._shape([*schemas, *(schema for part in others for schema in _extra_schemas(part))])
        return fields

    def _types(self, schema: Json, above: tuple[int, ...]) -> frozenset[str] | None:
        if not isinstance(schema, dict) or id(schema) in above or len(above) > 8:
            return None
        if stated := schema.get("type"):
            return frozenset(map(str, _list(stated) or [stated]))
        if choices := [schema["const"]] if "const" in schema else _list(schema.get("enum")):
            return frozenset(_TYPE_OF.get(type(choice), "object") for choice in choices)
        above = (*above, id(schema))
        if members := _list(schema.get("anyOf") or schema.get("oneOf")):
            return _union(self._types(member, above) for member in members)
        parts = [resolve(self._root, schema.get("$ref")), *_list(schema.get("allOf"))]
        return next(filter(None, (self._types(part, above) for part in parts)), None)


def _union(sets: Iterable[frozenset[str] | None]) -> frozenset[str] | None:
    joined: frozenset[str] = frozenset()
    for one in sets:
        if one is None:
            return None
        joined |= one
    return joined


def _item_schemas(part: JsonObject) -> Iterator[Json]:
    yield from _list(part.get("prefixItems"))
    if "items" in part:
        yield from _list(part["items"]) or [part["items"]]
    elif part.get("type") == "array" and "prefixItems" not in part:
        yield True


def _extra_schemas(part: JsonObject) -> Iterator[Json]:
    yield from _map(part.get("patternProperties")).values()
    bare = part.get("type") == "object" and part.keys().isdisjoint(("properties", "$ref", "allOf", "anyOf", "oneOf"))
    if (extra := part.get("additionalProperties", bare)) is not False:
        yield extra


def _list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def _map(value: Json) -> JsonObject:
    return value if isinstance(value, dict) else {}
