"""SCRAM's arithmetic (RFC 5802). Like Kafka, it takes a password's UTF-8 bytes as they are."""

import base64
import enum
import hashlib
import hmac
import secrets
from typing import NamedTuple

MIN_ITERATIONS, MAX_ITERATIONS = 4096, 16384


class ScramMechanism(enum.IntEnum):
    """The numbers are those of the credential APIs."""

    SHA_256 = 1
    SHA_512 = 2

    @property
    def label(self) -> str:
        return f"SCRAM-{self.name.replace('_', '-')}"

    @property
    def digest(self) -> str:
        return self.name.replace("_", "").lower()

    def salt(self, password: str, salt: bytes, iterations: int) -> bytes:
        """The salted password, which is what AlterUserScramCredentials carries."""
        secret = password.encode(errors="surrogateescape")
        return hashlib.pbkdf2_hmac(self.digest, secret, salt, iterations)

    def sign(self, key: bytes, message: bytes) -> bytes:
        return hmac.digest(key, message, self.digest)

    def hash(self, data: bytes) -> bytes:
        return hashlib.new(self.digest, data).digest()


SCRAM_MECHANISMS = {mechanism.label: mechanism for mechanism in ScramMechanism}


class Credential(NamedTuple):
    """What a broker keeps. It checks a password, but does not serve as one."""

    salt: bytes
    stored_key: bytes
    server_key: bytes
    iterations: int

    @classmethod
    def derive(
        cls, mechanism: ScramMechanism, salted_password: bytes, salt: bytes, iterations: int
    ) -> "Credential":
        stored_key = mechanism.hash(client_key(mechanism, salted_password))
        return cls(salt, stored_key, mechanism.sign(salted_password, b"Server Key"), iterations)

    @classmethod
    def parse(cls, text: str) -> "Credential":
        """Raises ValueError."""
        fields = dict(pair.split("=", 1) for pair in text.split(","))
        if fields.keys() != set(cls._fields):
            raise ValueError("not a SCRAM credential")
        salt, stored_key, server_key = (from_base64(fields[name]) for name in cls._fields[:3])
        return cls(salt, stored_key, server_key, int(fields["iterations"]))

    def format(self) -> str:
        """As Kafka keeps it under /config/users."""
        return (
            f"salt={to_base64(self.salt)},stored_key={to_base64(self.stored_key)},"
            f"server_key={to_base64(self.server_key)},iterations={self.iterations}"
        )


def new_salt() -> bytes:
    return secrets.token_bytes(24)


def new_nonce() -> str:
    return secrets.token_hex(16)


def client_key(mechanism: ScramMechanism, salted_password: bytes) -> bytes:
    return mechanism.sign(salted_password, b"Client Key")


def xor(left: bytes, right: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(left, right, strict=True))


def escape_user(name: str) -> str:
    return name.replace("=", "=3D").replace(",", "=2C")


def unescape_user(text: str) -> str:
    return text.replace("=2C", ",").replace("=3D", "=")


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: str) -> bytes:
    return base64.b64decode(text, validate=True)
