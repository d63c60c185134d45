"""The set-up that every HTTP client uses, and messages for its errors."""

from collections.abc import Mapping

import aiohttp

CONNECT_SECONDS = 10
# Servers commonly drop an idle connection after 5 s. A write sent at that moment would have an unknown outcome.
IDLE_SECONDS = 4

NOT_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
"""The errors that occur before any part of a request is sent."""


def new_session(
    *,
    headers: Mapping[str, str] | None = None,
    idle_seconds: float = IDLE_SECONDS,
    connector: aiohttp.TCPConnector | None = None,
) -> aiohttp.ClientSession:
    """Return a client that checks certificates, keeps no cookies, and has no deadline once it is connected.

    Give each request its `proxy`, from `proxy_for`. aiohttp's `trust_env` is off: it reads the variables differently,
    on a thread for every request, and it sends passwords from ~/.netrc.
    """
    return aiohttp.ClientSession(
        connector=connector or aiohttp.TCPConnector(limit=0, keepalive_timeout=idle_seconds),
        headers=headers,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
    )


def cause_of(error: Exception) -> str:
    """Return why a request failed, as a clause. It quotes neither the address nor a header, which may hold secrets."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            why = getattr(error.certificate_error, "verify_message", "it cannot be verified").rstrip(".")
            return f"its TLS certificate was refused: {why}"
        case aiohttp.ClientSSLError():
            return f"the TLS handshake failed: {getattr(error.os_error, 'reason', None) or 'no reason was given'}"
        case aiohttp.ClientConnectorError(os_error=ConnectionRefusedError()):
            return "connection refused"
        case aiohttp.ClientConnectorError():
            return error.os_error.strerror or str(error.os_error) or type(error.os_error).__name__
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status} {error.message}"
        case aiohttp.ClientResponseError():
            return f"{error.status} {error.message}"
        case aiohttp.ClientPayloadError() | aiohttp.ServerDisconnectedError():
            return "the connection closed early"
        case TimeoutError():
            return "no answer"
    return getattr(error, "strerror", None) or type(error).__name__


def advice_for(error: Exception) -> str:
    """Return a sentence that says what to do about an error in NOT_SENT."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return "Check the host name; to trust a private authority, set SSL_CERT_FILE to a bundle that includes it."
        case aiohttp.ClientSSLError():
            return "Check that the server speaks https on that port."
        case aiohttp.ClientProxyConnectionError() | aiohttp.ClientHttpProxyError():
            return "Check the proxy, or list the host in NO_PROXY."
    return "Check the address, and that the server is up."
