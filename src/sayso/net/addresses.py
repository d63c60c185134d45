"""HTTP addresses, and the proxy that the environment names for each. This module avoids aiohttp's slow import."""

from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from sayso.core.errors import ConfigError


def split_address(address: str, used_by: str) -> SplitResult:
    """Return the parts of an HTTP address. The ConfigError does not quote the address, which may hold a password."""
    with suppress(ValueError):
        url = urlsplit(address.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    raise ConfigError(f"The address of {used_by} must look like http://HOST:PORT/PATH or https://HOST/PATH.")


def host_of(url: SplitResult) -> str:
    """Return the host and port, without a user name or password."""
    return url.netloc.rpartition("@")[2]


def proxy_for(url: SplitResult) -> SplitResult | None:
    """Return the proxy given by HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY. Raises ConfigError if not HTTP."""
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(host_of(url)):
        return None
    variable = f"{url.scheme if url.scheme in proxies else 'all'}_proxy".upper()
    if proxy.lower().startswith("socks"):
        raise ConfigError(
            f"{variable} names a SOCKS proxy, which is not supported. Set {url.scheme.upper()}_PROXY to an HTTP proxy, "
            f"or list {url.hostname} in NO_PROXY."
        )
    return split_address(proxy if "://" in proxy else f"http://{proxy}", f"the proxy in {variable}")
