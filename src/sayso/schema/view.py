"""What a JSON Schema says about one place in a value, with references and unions followed.

The repair of arguments, the type check of rules and the UI's form fields all read schemas through `SchemaView`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

from sayso.core.json import Json, JsonObject
from sayso.schema.walk import COMBINATORS, IN_PLACE, nodes, resolve, stated_types

_Allowed: TypeAlias = list[Json] | None
"""The types, or the values, that a schema allows. None if the schema sets no limit."""
_Key: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]

_TYPE_OF = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}
_MAX_DEPTH = 32
"""How many references and unions in a row are followed to find a type."""


class SchemaView:
    """The subschemas that may apply at one place in a value. A view describes values; it does not validate them.

    The value fits at least one of the `alternatives`. With no alternatives, nothing is known about the value.
    `refinements` may apply as well, so they can declare keys but cannot allow another type.
    """

    def __init__(
        self,
        root: JsonObject,
        alternatives: Sequence[Json],
        refinements: Sequence[Json] = (),
        views: dict[_Key, "SchemaView"] | None = None,
    ) -> None:
        self._root = root
        self._alternatives = alternatives
        self._schemas = [*alternatives, *refinements]
        self._views = {} if views is None else views
        self.schema_count = max(1, sum(isinstance(schema, dict) for schema in self._schemas))
        """How many subschemas describe this place. There are several below a union."""

    @classmethod
    def of(cls, schema: JsonObject) -> "SchemaView":
        """Return the view of the whole value."""
        return cls(schema, [schema])

    @cached_property
    def parts(self) -> list[JsonObject]:
        """Every subschema that may apply here, including union members and conditional schemas."""
        return list(nodes(self._root, self._schemas, IN_PLACE))

    @cached_property
    def certain_parts(self) -> list[JsonObject]:
        """The subschemas that apply to every value here other than null, outermost first."""
        found: dict[int, JsonObject] = {}
        waiting = _only_alternative(self._alternatives)
        for start in waiting:
            for part in nodes(self._root, [start], ["allOf"]):
                if id(part) not in found:
                    found[id(part)] = part
                    waiting += _only_alternative(_union_members(part))
        return list(found.values())

    def keyword(self, name: str) -> Json:
        """Return the outermost value of a keyword such as `description` among the certain parts, or None."""
        return next((part[name] for part in self.certain_parts if name in part), None)

    @cached_property
    def types(self) -> frozenset[str] | None:
        """The JSON types that the value may have. None if it may have any."""
        return frozenset(self._allowed(_own_types) or ()) or None

    @cached_property
    def choices(self) -> list[Json] | None:
        """All the values that are allowed, if the schema lists them. The null of an optional is not listed."""
        return self._allowed(_own_choices) or None

    @cached_property
    def number_type(self) -> type | None:
        """`float` or `int`, as the schema declares a number here. JSON itself does not tell 5 from 5.0."""
        declared = {name for schema in self._alternatives for name in self._view([schema]).types or ()}
        return float if "number" in declared else int if "integer" in declared else None

    @cached_property
    def fields(self) -> dict[str, "SchemaView"]:
        """The view of each key that is declared for an object, in `properties` or in `required`."""
        required = (name for part in self.parts for name in _required(part))
        return {name: self._field(name) for name in dict.fromkeys([*self._declarations, *required])}

    @cached_property
    def required(self) -> frozenset[str]:
        """The keys that an object must always have."""
        return frozenset(name for part in self.certain_parts for name in _required(part))

    @cached_property
    def is_open(self) -> bool:
        """Whether an object is meant to have undeclared keys: the schema says so, or lists no properties."""
        keywords = ("additionalProperties", "unevaluatedProperties")
        extras = [part[key] for part in self.parts for key in keywords if key in part]
        if any(extra is not False for extra in extras) or any(part.get("patternProperties") for part in self.parts):
            return True
        return not extras and not any("properties" in part for part in self.parts)

    @cached_property
    def defaults(self) -> JsonObject:
        """The default of each key whose declarations agree on a default."""
        agreed = {}
        for name, schemas in self._declarations.items():
            firsts = (next((part for part in self._view([s]).parts if "default" in part), None) for s in schemas)
            stated = [part["default"] for part in firsts if part]
            if stated and all(default == stated[0] for default in stated):
                agreed[name] = stated[0]
        return agreed

    @cached_property
    def item(self) -> "SchemaView":
        """The view of an array's items."""
        return self._view([schema for part in self.parts for schema in _item_schemas(part)])

    def field(self, name: str) -> "SchemaView":
        """Return the view of the value under a key, declared or not."""
        return self.fields.get(name) or self._undeclared

    @cached_property
    def _undeclared(self) -> "SchemaView":
        return self._view([schema for part in self.parts for schema in _undeclared_key_schemas(part)])

    @cached_property
    def _declarations(self) -> dict[str, list[Json]]:
        declarations: dict[str, list[Json]] = {}
        for part in self.parts:
            for name, schema in _properties(part).items():
                declarations.setdefault(name, []).append(schema)
        return declarations

    def _field(self, name: str) -> "SchemaView":
        if not (declarations := self._declarations.get(name)):
            return self._undeclared
        for schema in (_properties(part).get(name) for part in self.certain_parts):
            if self._view([schema]).types:
                return self._view([schema], [other for other in declarations if other is not schema])
        # To a member of a union that does not declare the key, it may be an undeclared key.
        others = (part for part in self.parts if name not in _properties(part))
        return self._view([*declarations, *(schema for part in others for schema in _undeclared_key_schemas(part))])

    def _view(self, alternatives: Sequence[Json], refinements: Sequence[Json] = ()) -> "SchemaView":
        """Return a shared view. Otherwise a recursive schema would grow a view for every path that is ever sent."""
        if (key := (tuple(map(id, alternatives)), tuple(map(id, refinements)))) not in self._views:
            self._views[key] = SchemaView(self._root, alternatives, refinements, self._views)
        return self._views[key]

    def _allowed(self, read: Callable[[JsonObject], _Allowed]) -> _Allowed:
        """Return the types or values that the alternatives allow. `read` gives those that one schema states itself."""
        known: dict[int, _Allowed] = {}

        def by_any(schemas: Sequence[Json], depth: int) -> _Allowed:
            joined: dict[str, Json] = {}
            for schema in schemas:
                if (allowed := by_one(schema, depth + 1)) is None:
                    return None
                joined |= {repr(each): each for each in allowed}
            return list(joined.values()) if schemas else None

        def by_one(schema: Json, depth: int) -> _Allowed:
            if not isinstance(schema, dict) or depth > _MAX_DEPTH:
                return [] if schema is False else None
            if id(schema) not in known:
                known[id(schema)] = None  # the answer for a schema that leads back to itself
                allowed = read(schema)
                bases = [resolve(self._root, schema.get("$ref")), *_list(schema.get("allOf"))]
                for group in (_union_members(schema), *([base] for base in bases)):
                    if allowed is None:
                        allowed = by_any(group, depth)
                known[id(schema)] = allowed
            return known[id(schema)]

        return by_any(self._alternatives, 0)


def _own_types(schema: JsonObject) -> _Allowed:
    if schema.get("type"):
        return list(map(str, stated_types(schema)))
    return [_TYPE_OF.get(type(choice), "object") for choice in _own_choices(schema) or ()] or None


def _own_choices(schema: JsonObject) -> _Allowed:
    if schema.get("type") == "null":
        return []
    return [schema["const"]] if "const" in schema else _list(schema.get("enum")) or None


def _union_members(schema: JsonObject) -> list[Json]:
    return _list(schema.get("anyOf") or schema.get("oneOf"))


def _only_alternative(alternatives: Sequence[Json]) -> list[Json]:
    """Return a list of the alternative that is not null, if there is exactly one."""
    others = [schema for schema in alternatives if not isinstance(schema, dict) or schema.get("type") != "null"]
    return others if len(others) == 1 else []


def _item_schemas(part: JsonObject) -> Iterator[Json]:
    positional = _list(part.get("prefixItems")) or _list(part.get("items"))
    yield from positional
    if positional and len(positional) == part.get("maxItems"):
        return
    if isinstance(part.get("items"), dict | bool):
        yield part["items"]
    elif positional or "array" in stated_types(part):
        yield True


def _undeclared_key_schemas(part: JsonObject) -> Iterator[Json]:
    yield from _map(part.get("patternProperties")).values()
    bare = "object" in stated_types(part) and part.keys().isdisjoint(("properties", "$ref", *COMBINATORS))
    if (schema := part.get("additionalProperties", part.get("unevaluatedProperties", bare))) is not False:
        yield schema


def _properties(part: JsonObject) -> JsonObject:
    return _map(part.get("properties"))


def _required(part: JsonObject) -> list[str]:
    return [name for name in _list(part.get("required")) if isinstance(name, str)]


def _list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def _map(value: Json) -> JsonObject:
    return value if isinstance(value, dict) else {}
