"""Which addresses `read_url` may reach."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from sayso.core.errors import ConfigError

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# What `is_global` lets through in some versions of Python: protocol ranges, tunnels, and Azure's host services.
_SPECIAL = [
    ip_network(network)
    for network in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/23", "2002::/16", "3fff::/20")
]


def is_public(text: str) -> bool:
    """True if the text is a public IP address in its standard spelling."""
    try:
        address = ip_address(text)
    except ValueError:
        return False
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped is not None or address in _NAT64:
            address = IPv4Address(address.packed[-4:])
        elif address not in _GLOBAL_UNICAST or address.scope_id:
            return False
    return address.is_global and not address.is_multicast and not any(address in network for network in _SPECIAL)


class AllowedHosts:
    """Hosts that may be private: `wiki.internal` on any port, or `localhost:8000` on that one."""

    def __init__(self, listed: str) -> None:
        self._hosts = {_entry(entry) for entry in re.findall(r"[^\s,]+", listed)}

    def allows(self, host: str, port: int | None) -> bool:
        """True if exactly this name is listed. Another name for the same machine does not count."""
        return not self._hosts.isdisjoint({(_normalize(host), None), (_normalize(host), port)})


def _normalize(host: str) -> str:
    return str(IPv6Address(host)) if ":" in host else host.lower().removesuffix(".").encode("idna").decode()


def _entry(entry: str) -> tuple[str, int | None]:
    bare_ipv6 = entry.count(":") > 1 and "[" not in entry and "/" not in entry
    try:
        url = urlsplit(entry if "://" in entry else f"//[{entry}]" if bare_ipv6 else f"//{entry}")
        if url.hostname and "*" not in url.hostname and url.path in ("", "/"):
            return _normalize(url.hostname), url.port
    except ValueError:
        pass
    raise ConfigError(f"{entry!r} in allow_hosts is not a host. Write one such as wiki.internal or localhost:8000.")
