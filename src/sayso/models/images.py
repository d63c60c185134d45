"""Finding and leaving out the images that a provider refuses, so that the conversation keeps its other images."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from sayso.core.messages import Message, Request, ToolMessage
from sayso.core.values import Image

Images: TypeAlias = frozenset[Image]

NO_IMAGES: Images = frozenset()
IMAGES_TRIED_ALONE = 4
MAX_REMEMBERED = 10_000
_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def media_type_of(image: Image) -> str:
    """Return the type that the bytes show, or else the declared type. Providers refuse a mislabelled image."""
    return _detected_type(image) or image.media_type


def _detected_type(image: Image) -> str | None:
    with suppress(ValueError):
        start = b64decode(image.data[:16])
        return next((name for name, signature in _SIGNATURES.items() if re.match(signature, start)), None)
    return None


def images_in(request: Request) -> Images:
    """Return every image in the history."""
    return frozenset(_in_order(request))


def _in_order(request: Request) -> list[Image]:
    return [image for each in request.messages if type(each) is ToolMessage for image in each.images]


def without_images(request: Request, images: Images) -> Request:
    """Return the request with a note in place of these images."""
    return replace(request, messages=[_without(each, images) for each in request.messages]) if images else request


def _without(message: Message, images: Images) -> Message:
    if not isinstance(message, ToolMessage) or images.isdisjoint(message.images):
        return message
    kept = tuple(image for image in message.images if image not in images)
    note = f"[The result has {len(message.images) - len(kept)} image(s) which could not be shown to you.]"
    return replace(message, text=f"{message.text}\n{note}".lstrip(), images=kept)


def suspect_images(request: Request, refusal: str) -> Iterator[Images]:
    """Yield a set of images to leave out for each new attempt: the fewest and likeliest first, and finally all."""
    if not re.search(r"image|multi-?modal|\bvision", refusal, re.IGNORECASE):
        return
    tried = {NO_IMAGES}
    for suspects in _guesses(list(dict.fromkeys(_in_order(request))), refusal.lower()):
        if suspects not in tried:
            tried.add(suspects)
            yield suspects


def _guesses(images: list[Image], refusal: str) -> Iterator[Images]:
    if re.search(r"too many images|number of images|(at most|up to) \d+ image", refusal):
        most = re.search(r"(?:at most|up to|maximum(?: of| is)?) (\d{1,6})", refusal)
        yield frozenset(images[: -int(most[1])] if most else ())
        yield frozenset(images[: len(images) // 2])
        yield frozenset(images[:-1])
    elif not re.search(r"(not support|support for) (image input|vision|multi-?modal)|not a multi-?modal", refusal):
        unusual = frozenset(image for image in images if _detected_type(image) is None)
        yield unusual
        yield unusual | {image for image in images if _detected_type(image) == "image/gif"}
        for image in images[: -IMAGES_TRIED_ALONE - 1 : -1]:  # older ones have been accepted before
            yield unusual | {image}
        if "exceed" in refusal and images:
            yield unusual | {max(images, key=lambda image: len(image.data))}
        yield unusual | set(images[-IMAGES_TRIED_ALONE:])
    yield frozenset(images)


class ImageFilter:
    """Remembers the images that one model refused, by their hashes, so that later requests leave them out at once."""

    def __init__(self) -> None:
        self._refused: frozenset[int] = frozenset()

    def remember(self, images: Images) -> None:
        if images:
            earlier = self._refused if len(self._refused) < MAX_REMEMBERED else frozenset()
            self._refused = earlier.union(map(hash, images))

    def without_refused(self, request: Request) -> Request:
        if not self._refused:
            return request
        return without_images(request, frozenset(each for each in _in_order(request) if hash(each) in self._refused))
