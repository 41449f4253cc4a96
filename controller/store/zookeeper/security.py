"""What secures a session with ZooKeeper: TLS, a login, and ACLs on the znodes."""

import hashlib
import re
import secrets
import ssl
from collections.abc import Callable
from typing import Any, NamedTuple

from kazoo.security import CREATOR_ALL_ACL, OPEN_ACL_UNSAFE, READ_ACL_UNSAFE

_DIGEST_URI = "zookeeper/zk-sasl-md5"


class LoginRefusedError(Exception):
    pass


class ZooKeeperSecurity(NamedTuple):
    tls: ssl.SSLContext | None = None
    login: tuple[str, str] | None = None
    """A user's name and password."""
    protected: tuple[str, ...] = ()
    """The trees that only this identity may change. If there are any, so it is with new nodes."""
    secret: tuple[str, ...] = ()
    """The trees among those that nobody else may read either."""

    def __repr__(self) -> str:
        return "ZooKeeperSecurity()"

    def acl_of(self, path: str) -> Any:
        if not self.protected:
            return OPEN_ACL_UNSAFE
        is_secret = any(f"{path}/".startswith(f"{root}/") for root in self.secret)
        return CREATOR_ALL_ACL if is_secret else CREATOR_ALL_ACL + READ_ACL_UNSAFE


def log_in(exchange: Callable[[bytes], bytes], user: str, password: str) -> None:
    """By DIGEST-MD5 (RFC 2831), which is the one SASL mechanism with passwords that it has."""
    challenge = dict(re.findall(r'(\w+)="([^"]*)"', exchange(b"").decode(errors="replace")))
    if "nonce" not in challenge:
        raise LoginRefusedError
    realm, nonce, own_nonce = challenge.get("realm", ""), challenge["nonce"], secrets.token_hex(16)
    secret = hashlib.md5(b":".join(map(_narrowest, (user, realm, password)))).digest()
    key = hashlib.md5(secret + f":{nonce}:{own_nonce}".encode()).hexdigest()

    def proof(method: str) -> str:
        target = hashlib.md5(f"{method}:{_DIGEST_URI}".encode()).hexdigest()
        return hashlib.md5(f"{key}:{nonce}:00000001:{own_nonce}:auth:{target}".encode()).hexdigest()

    name = re.sub(r'(["\\])', r"\\\1", user)
    response = (
        f'charset=utf-8,username="{name}",realm="{realm}",nonce="{nonce}",nc=00000001,'
        f'cnonce="{own_nonce}",digest-uri="{_DIGEST_URI}",qop=auth,response={proof("AUTHENTICATE")}'
    )
    if not secrets.compare_digest(exchange(response.encode()), f"rspauth={proof('')}".encode()):
        raise LoginRefusedError


def _narrowest(text: str) -> bytes:
    return text.encode("latin-1" if max(text, default="") <= "\xff" else "utf-8")
