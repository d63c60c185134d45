"""What a JSON Schema says about one place in a value, with references and unions followed."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from sayso.core.json import Json, JsonObject

_TYPE_OF = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}


class Shape:
    """All the subschemas that may apply at one place. It describes; it does not validate."""

    def __init__(self, root: JsonObject, schemas: Iterable[Json]) -> None:
        self._root = root
        self._schemas = list(schemas)

    @classmethod
    def of(cls, schema: JsonObject) -> "Shape":
        """The shape of the whole value."""
        return cls(schema, [schema])

    @cached_property
    def parts(self) -> list[JsonObject]:
        """The subschemas, and all that they refer to or combine."""
        found: dict[int, JsonObject] = {}
        waiting = list(self._schemas)
        for part in waiting:
            if isinstance(part, dict) and id(part) not in found:
                found[id(part)] = part
                waiting += [self._target(part), part.get("then"), part.get("else")]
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
        return tuple(dict.fromkeys([*self._fields, *required]))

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
        for name, shape in self._fields.items():
            each = [
                next(([part["default"]] for part in Shape(self._root, [schema]).parts if "default" in part), [])
                for schema in shape._schemas
            ]
            if (stated := [one for one in each if one]) and all(one == stated[0] for one in stated):
                agreed[name] = stated[0][0]
        return agreed

    @cached_property
    def item(self) -> "Shape":
        """The shape of an array's items."""
        return Shape(self._root, (s for part in self.parts for s in _item_schemas(part)))

    def field(self, name: str) -> "Shape":
        """The shape of the value under a key."""
        return self._fields.get(name) or self._extra

    @cached_property
    def _extra(self) -> "Shape":
        patterned = any(part.get("patternProperties") for part in self.parts)
        extras = (part.get("additionalProperties", False) for part in self.parts)
        return Shape(self._root, () if patterned else (extra for extra in extras if extra is not False))

    @cached_property
    def _fields(self) -> dict[str, "Shape"]:
        declared: dict[str, list[Json]] = {}
        for part in self.parts:
            for name, schema in _map(part.get("properties")).items():
                declared.setdefault(name, []).append(schema)
        return {name: Shape(self._root, schemas) for name, schemas in declared.items()}

    def _target(self, schema: JsonObject) -> Json:
        reference = schema.get("$ref")
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return None
        node: Any = self._root
        try:
            for step in unquote(reference).split("/")[1:]:
                node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return None
        return node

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
        return next(
            filter(None, (self._types(s, above) for s in [self._target(schema), *_list(schema.get("allOf"))])), None
        )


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


def _list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def _map(value: Json) -> JsonObject:
    return value if isinstance(value, dict) else {}
