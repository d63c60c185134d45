"""A model's address, headers and proxy, worked out once from its arguments and the environment."""

import os
import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from sayso.core.errors import ConfigError
from sayso.models.vendors import Vendor
from sayso.net.addresses import host_of, proxy_for, split_address

MAX_QUOTE_CHARACTERS = 600
MIN_SECRET_CHARACTERS = 6
"""Hiding a shorter value, such as the key `none`, would garble messages and protect nothing."""


@dataclass(frozen=True)
class Endpoint:
    """Where a model's requests go. Only `shown` is free of credentials and may appear in a message."""

    shown: str
    base: SplitResult = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    proxy: str | None = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    def url(self, path: str) -> str:
        """Return the URL of a path, which may have a query, under the base. The base's own query is kept."""
        return _joined(self.base, path)

    def quote(self, text: str) -> str:
        """Return a server's message as one short line, without any credentials that the server echoed."""
        for secret in self.secrets:
            text = text.replace(secret, "[hidden]")
        line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text[: MAX_QUOTE_CHARACTERS * 20]).split())
        return line if len(line) <= MAX_QUOTE_CHARACTERS else f"{line[:MAX_QUOTE_CHARACTERS]}..."


@lru_cache(maxsize=64)
def _joined(base: SplitResult, path: str) -> str:
    path, _, query = path.partition("?")
    return base._replace(path=base.path + path, query="&".join(filter(None, (base.query, query)))).geturl()


def find_endpoint(
    model: str, vendor: Vendor, address: str, api_key: str | None, headers: Mapping[str, str], *, direct: bool = False
) -> Endpoint:
    """Return a model's endpoint. Raises ConfigError for a missing key, or an unusable address, header or proxy."""
    url = split_address(address, model)
    key = (_first_set(vendor.key_variables) if api_key is None else api_key).strip()
    sent = {"content-type": "application/json", "user-agent": "sayso"}
    if key:
        sent[vendor.key_header.lower()] = vendor.key_prefix + key
    if url.username:
        sent["authorization"] = f"Basic {_basic(url)}"
    sent |= {name.strip().lower(): str(value).strip() for name, value in headers.items()}
    for name, value in sent.items():
        if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
            raise ConfigError(f"The header {name!r} of {model} has a character that HTTP forbids. Check its value.")
    at_vendor = url.hostname == urlsplit(vendor.address).hostname
    if vendor.needs_key and at_vendor and not sent.keys() & {vendor.key_header.lower(), "authorization", "x-api-key"}:
        raise ConfigError(f"{model} needs a key: set {' or '.join(vendor.key_variables)}.")

    proxy = None if direct else proxy_for(url)
    path = url.path.rstrip("/")
    path += "" if path.endswith(vendor.versions) else vendor.versions[0]
    base = url._replace(netloc=host_of(url), path=path, fragment="")
    shown = base._replace(query="").geturl() + (f" (through the proxy {host_of(proxy)})" if proxy else "")
    return Endpoint(shown, base, sent, proxy.geturl() if proxy else None, _secrets(key, sent, url, proxy))


def _secrets(key: str, headers: Mapping[str, str], *urls: SplitResult | None) -> tuple[str, ...]:
    """Return the values to hide from messages, longest first in case one contains another."""
    private = [value for name, value in headers.items() if re.search("auth|key|token|secret|cookie", name)]
    secrets = {key, *(value.rpartition(" ")[2] for value in private)}
    for url in filter(None, urls):
        secrets |= {url.password or "", unquote(url.password or ""), _basic(url) if url.username else ""}
        secrets |= {value for _, value in parse_qsl(url.query)}
    return tuple(sorted((secret for secret in secrets if len(secret) >= MIN_SECRET_CHARACTERS), key=len, reverse=True))


def _first_set(variables: tuple[str, ...]) -> str:
    return next((value for name in variables if (value := os.environ.get(name, "").strip())), "")


def _basic(url: SplitResult) -> str:
    return b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()
