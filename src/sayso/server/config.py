"""The `[server]` table of `sayso.toml`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from sayso.core.errors import ConfigError
from sayso.net.addresses import split_address
from sayso.project import Project
from sayso.project.tables import build, within
from sayso.runtime.credentials import is_reference
from sayso.server.webhook_signing import keys_of


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    """The addresses at which the server is reached, and the webhook that it calls when a call waits."""

    public_url: str | None = None
    """The address that people use, such as `https://sayso.example.com` behind a proxy."""
    allowed_hosts: Sequence[str] = ()
    """Names that the server answers to, besides `localhost`, IP addresses and that of `public_url`."""
    trusted_proxies: Sequence[str] = ("127.0.0.1", "::1")
    """The addresses or networks whose X-Forwarded-For and X-Forwarded-Proto are believed."""
    webhook_url: str | Mapping[str, str] | None = None
    webhook_secret: Mapping[str, str] | str | None = None

    def __post_init__(self) -> None:
        if self.public_url is not None:
            url = split_address(self.public_url, "public_url")
            if url.path.strip("/") or url.query or url.fragment or url.username:
                raise ConfigError("public_url is a scheme and a host, with no path: https://sayso.example.com")
        for host in self.allowed_hosts:
            if "*" in host or not host_name(host):
                raise ConfigError(f"allowed_hosts takes whole names, such as sayso.example.com, not {host!r}.")
        if isinstance(self.webhook_url, str):
            split_address(self.webhook_url, "webhook_url")
        if bool(self.webhook_url) != bool(self.webhook_secret):
            raise ConfigError('A webhook needs both webhook_url and webhook_secret = { secret = "NAME" }.')
        if isinstance(self.webhook_secret, str):
            keys_of(self.webhook_secret)
        for key in ("webhook_url", "webhook_secret"):
            if isinstance(value := getattr(self, key), Mapping) and not is_reference(value):
                raise ConfigError(f'{key} is text, {{ secret = "name" }} or {{ env = "NAME" }}.')

    @classmethod
    def of(cls, project: Project) -> "ServerConfig":
        with within(project.file), within("[server]"):
            return build(cls, project.tables.get("server", {}))

    @property
    def origin(self) -> str | None:
        """`public_url` as a browser spells it in an Origin header."""
        if self.public_url is None:
            return None
        url = urlsplit(self.public_url.strip().lower())
        return f"{url.scheme}://{url.netloc.removesuffix(':443' if url.scheme == 'https' else ':80')}"


def host_name(authority: str) -> str:
    """Return the host in `HOST`, `HOST:PORT` or a URL, in lower case. Empty if there is none."""
    authority = authority.strip()
    try:
        host = urlsplit(authority if "://" in authority else f"//{authority}").hostname
    except ValueError:
        return ""
    return (host or "").rstrip(".")
