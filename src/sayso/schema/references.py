"""Making every `$ref` a pointer from the root, and keeping it right while the schema is rewritten."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote, urldefrag, urljoin

from sayso.core.json import Json, JsonObject, fingerprint
from sayso.schema.walk import children, nodes, resolve


def use_pointers(root: JsonObject) -> None:
    """Rewrite references by `$id` or anchor as pointers, and remove each `$id`, which would change their meaning."""
    named: dict[str, JsonObject] = {"": root}
    referring: list[tuple[JsonObject, str]] = []
    waiting = [(root, "")]
    for node, base in waiting:
        for key in ("$id", "id"):  # draft 4 has no dollar sign
            if isinstance(node.get(key), str):
                address = _absolute(base, node.pop(key))
                base = urldefrag(address).url
                named.setdefault(address.removesuffix("#"), node)
        for key in ("$anchor", "$dynamicAnchor"):
            if key in node:
                named.setdefault(f"{base}#{node[key]}", node)
        if isinstance(node.get("$ref"), str):
            referring.append((node, _absolute(base, node["$ref"])))
        waiting += [(child, base) for child in children(node)]
    if len(named) == 1:
        return
    pointers = dict(_pointers(root, "#"))
    for node, address in referring:
        document, _, fragment = address.partition("#")
        if address in named:
            node["$ref"] = pointers[id(named[address])]
        elif document in named and fragment[:1] in ("", "/"):
            node["$ref"] = pointers[id(named[document])] + fragment
        else:
            node["$ref"] = address


@contextmanager
def keeping_references(root: JsonObject) -> Iterator[None]:
    """Keep each `$ref` pointing at the same schema across the block. A target that moved is put under `$defs`."""
    targets = {node["$ref"]: resolve(root, node["$ref"]) for node in nodes(root) if isinstance(node.get("$ref"), str)}
    yield
    for node in nodes(root):
        reference = node.get("$ref")
        target = targets.get(reference) if isinstance(reference, str) else None
        if target is not None and resolve(root, reference) is not target:
            name = f"part_{fingerprint(reference)[:8]}"
            root.setdefault("$defs", {})[name] = target
            node["$ref"] = f"#/$defs/{name}"


def _absolute(base: str, reference: str) -> str:
    """Resolve a reference against its base. For a fragment, `urljoin` would drop a base such as `urn:shop`."""
    return base + reference if reference.startswith("#") else urljoin(base, reference)


def _pointers(value: Json, pointer: str) -> Iterator[tuple[int, str]]:
    """Yield the `id` of each object in a value, with the pointer to that object."""
    if isinstance(value, dict):
        yield id(value), pointer
        for key, item in value.items():
            yield from _pointers(item, f"{pointer}/{quote(key.replace('~', '~0').replace('/', '~1'), safe='$')}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _pointers(item, f"{pointer}/{index}")
