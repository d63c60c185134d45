"""Signatures as the Standard Webhooks specification and its libraries make them."""

import base64
import hmac

from sayso.core.errors import ConfigError

PREFIX = "whsec_"


def signature(secret: str, message_id: str, timestamp: str, body: bytes) -> str:
    """Return the value of the `webhook-signature` header: a signature for each key, with spaces between."""
    signed = f"{message_id}.{timestamp}.".encode() + body
    return " ".join(f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in keys_of(secret))


def keys_of(secret: str) -> list[bytes]:
    """Return the keys that a receiver may take the secret for. Raises ConfigError if there is none.

    The libraries read any text as base64, with or without the prefix, and take bytes as they are.
    """
    try:
        decoded = base64.b64decode(secret.removeprefix(PREFIX) + "==")
    except ValueError:
        decoded = b""
    if not secret.startswith(PREFIX):
        return [secret.encode(), decoded] if decoded else [secret.encode()]
    if not decoded:
        raise ConfigError(f"webhook_secret starts with {PREFIX}, so the rest of it must be base64, and it is not.")
    return [decoded]
