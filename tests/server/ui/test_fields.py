"""Nested arguments as form fields."""

from sayso.server.ui.fields import fields

TEXT = {"type": "string"}


def an_object(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def test_a_required_part_of_an_optional_object_is_marked_but_not_enforced():
    address = an_object(["street"], street=TEXT)
    to, via = fields(an_object(["to"], to=address, via=address))
    assert [(each.parts[0].required, each.parts[0].enforced) for each in (to, via)] == [(True, True), (True, False)]


def test_a_value_that_the_schema_does_not_describe_is_kept():
    schema = an_object(to=an_object(street=TEXT), tags={"type": "array", "items": TEXT})
    to, tags = fields(schema, {"to": {"street": "High St", "gate": 7}, "tags": "no list"})
    assert [(each.name, each.original) for each in to.parts] == [("street", '"High St"'), ("gate", "7")]
    assert (tags.kind, tags.original) == ("json", '"no list"')


def test_an_argument_with_too_many_parts_is_typed_as_json_whole():
    node = an_object(**{f"child{number}": {"$ref": "#/$defs/node"} for number in range(30)})
    schema = an_object(tree={"$ref": "#/$defs/node"}, tags={"type": "array", "items": TEXT}) | {"$defs": {"node": node}}
    tree, tags = fields(schema, {"tags": ["a"] * 300})
    assert (tree.kind, tags.kind, tags.text.count('"a"')) == ("json", "json", 300)
