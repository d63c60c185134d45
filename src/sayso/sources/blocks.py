"""Turning MCP's content blocks into a `Result`. Other protocols convert their results to such blocks first."""

from collections.abc import Sequence

from sayso.core.json import Json, JsonObject, as_text, dumps
from sayso.core.values import Image, Result
from sayso.sources.http_client import parse_json


def result_of(blocks: Sequence[Json], structured: Json, *, failed: bool, audit: JsonObject) -> Result:
    """Returns a result with what a model can read. The rest, such as audio and annotations, goes into its `audit`."""
    texts: list[str] = []
    images: list[Image] = []
    sources: list[str] = []
    kept: list[Json] = []
    for block in blocks:
        match block:
            case {"type": "resource", "resource": dict(resource), **around}:
                block = {**around, **resource, "type": "text" if "text" in resource else "blob"}
        match block:
            case {"uri": str(uri)}:
                sources.append(uri)
        match block:
            case {"type": "text", "text": str(text), **rest}:
                if "uri" in rest:  # where its text lies in the content, so that the gateway can hand it on whole
                    start = sum(len(each) + 1 for each in texts)
                    rest["span"] = [start, start + len(text)]
                texts.append(text)
            case {"type": "image", "data": str(data), "mimeType": str(kind), **rest} | {
                "type": "blob",
                "blob": str(data),
                "mimeType": str(kind),
                **rest,
            } if kind.startswith("image/"):
                images.append(Image(data, kind))
            case {"type": "audio", "data": str(data)} | {"type": "blob", "blob": str(data)}:
                size = len(data.rstrip("=")) * 3 // 4
                texts.append(f"[{size} bytes of {block.get('mimeType', 'data')}, kept in the worklog]")
                rest = block
            case _:  # a link, or a kind that is newer than this code
                texts.append(dumps(block))
                rest = {}
        if rest:
            kept.append(rest)
    audit = {key: value for key, value in {**audit, "blocks": kept}.items() if value}
    content = _content(texts, structured, blocks)
    return Result(content, sources=sources, images=images, failed=failed, audit=audit or None)


def _content(texts: list[str], structured: Json, blocks: Sequence[Json]) -> Json:
    """Returns the result's content. Most servers send it both as text and as a value, and the model needs it once."""
    text = "\n".join(texts)
    if structured is None:
        return text
    if isinstance(structured, dict) and len(structured) == 1:
        [(key, value)] = structured.items()
        if value in (text, blocks):
            return text
        if key == "result" and (_repeats(texts, [value]) or _repeats(texts, value)):  # how the SDKs wrap a bare value
            return value
    return structured if not text or _repeats(texts, [structured]) else {"text": text, "structured": structured}


def _repeats(texts: list[str], values: Json) -> bool:
    if not isinstance(values, list) or len(texts) != len(values):
        return False
    return all(
        text == as_text(value) or (value is not None and parse_json(text.encode(errors="replace")) == value)
        for text, value in zip(texts, values, strict=True)
    )
