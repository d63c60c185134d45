"""The key that encrypts and signs. It is never in or beside the store, which holds only its fingerprint."""

import base64
import hmac
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_config_path

from sayso.core.errors import ConfigError, StoreError
from sayso.core.protected import protect

if TYPE_CHECKING:  # most runs encrypt nothing and sign only as they close, so `cryptography` is imported on use
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

HOW_TO_MAKE = "Make one with `sayso secrets new-key`."


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode()


def _decode(text: str) -> bytes:
    return base64.b64decode(text.strip().rstrip("=") + "==", altchars="-_")


@dataclass(frozen=True)
class Key:
    """32 random bytes, from which one key for AES-GCM and one for Ed25519 are derived."""

    secret: bytes = field(default_factory=lambda: os.urandom(32), repr=False)

    @classmethod
    def parse(cls, text: str, origin: str) -> "Key":
        """Reads a key. `origin` names the variable or file that held it, for the error."""
        try:
            secret = _decode(text)
        except ValueError:
            secret = b""
        if len(secret) != 32:
            raise ConfigError(f"{origin} must hold 32 bytes in URL-safe base64. {HOW_TO_MAKE}")
        return cls(secret)

    @classmethod
    def from_environment(cls, variable: str = "SAYSO_KEY") -> "Key | None":
        return cls.parse(text, variable) if (text := os.environ.get(variable)) else None

    @property
    def text(self) -> str:
        return _encode(self.secret)

    def derive(self, purpose: str) -> bytes:
        return hmac.digest(self.secret, f"sayso {purpose}".encode(), "sha256")

    @cached_property
    def fingerprint(self) -> str:
        return self.derive("fingerprint")[:8].hex()

    @cached_property
    def _cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self.derive("encryption"))

    @cached_property
    def _signer(self) -> "Ed25519PrivateKey":
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        return Ed25519PrivateKey.from_private_bytes(self.derive("signing"))

    @property
    def public(self) -> str:
        """The public key that an auditor verifies with, in hex."""
        return self._signer.public_key().public_bytes_raw().hex()

    def sign(self, text: str) -> str:
        return self._signer.sign(text.encode()).hex()

    def encrypt(self, text: str, label: str) -> str:
        """Encrypts the text, so that it can be read only with this key and the same label."""
        return _encode(self.encrypt_bytes(text.encode(), label))

    def encrypt_bytes(self, data: bytes, label: str) -> bytes:
        nonce = os.urandom(12)
        return nonce + self._cipher.encrypt(nonce, data, label.encode())

    def decrypt(self, text: str, label: str) -> str:
        try:
            data = _decode(text)
        except ValueError:
            data = b""
        return self.decrypt_bytes(data, label).decode()

    def decrypt_bytes(self, data: bytes, label: str) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            return self._cipher.decrypt(data[:12], memoryview(data)[12:], label.encode())
        except (InvalidTag, ValueError):
            raise StoreError(f"The stored {label} was changed or moved outside Sayso. Set it again.") from None

    def save(self, store_id: str) -> None:
        """Writes the key's file, whole and synced, before the store comes to depend on it."""
        path = key_file(store_id, self.fingerprint)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(self.text + "\n")
            file.flush()
            os.fsync(file.fileno())
        if os.name == "posix":
            folder = os.open(path.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)


def key_file(store_id: str, fingerprint: str) -> Path:
    """Returns the path of a key's file. Each key has its own, so an interrupted rotation cannot lose the old key."""
    folder = user_config_path("sayso", appauthor=False)
    protect(folder)
    return folder / "keys" / f"{store_id}-{fingerprint}.key"


def find_key(store_id: str, fingerprint: str, location: str) -> Key:
    """Returns the key with this fingerprint, from SAYSO_KEY if that is set, or else from the key's file."""
    path = key_file(store_id, fingerprint)
    if key := Key.from_environment():
        origin = "SAYSO_KEY"
    elif path.exists():
        key, origin = Key.parse(path.read_text("utf-8-sig"), str(path)), str(path)
    else:
        raise StoreError(f"The key of the store {location} is missing. Set SAYSO_KEY to it, or restore {path}.")
    if key.fingerprint != fingerprint:
        raise StoreError(f"{origin} holds the wrong key for the store {location}. Use the one it was last given.")
    return key


def signed_by(public: str, text: str, signature: str) -> bool:
    """True if the signature is valid for the text under this public key."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public)).verify(bytes.fromhex(signature), text.encode())
    except (InvalidSignature, ValueError):
        return False
    return True
