"""The user's name that a client's certificate stands for."""

import re
from typing import NamedTuple

from cryptography import x509

from ottla.protocol.security.errors import AuthenticationError, SecuritySettingError

_PART = r"((?:\\.|[^\\/])*)"
_RULE = re.compile(rf"\s*(?:DEFAULT|RULE:{_PART}/{_PART}/([LU]?))\s*(?:,|$)")
_KEYWORDS = {"CN", "C", "L", "ST", "O", "OU", "STREET", "DC", "UID"}


class _Rule(NamedTuple):
    pattern: re.Pattern[str]
    replacement: str
    case: str

    def apply(self, subject: str) -> str:
        def expand(found: re.Match[str]) -> str:
            def piece(part: re.Match[str]) -> str:
                if part[1] or int(part[2]) > self.pattern.groups:
                    return part[1] or part[0]
                return found[int(part[2])] or ""

            return re.sub(r"\\(.)|\$([0-9])", piece, self.replacement)

        name = self.pattern.sub(expand, subject)
        return {"L": name.lower(), "U": name.upper()}.get(self.case, name)


class PrincipalRules:
    """ssl.principal.mapping.rules. The first rule that matches the whole subject counts."""

    def __init__(self, text: str) -> None:
        self._rules: list[_Rule] = []
        position, text = 0, text.strip() or "DEFAULT"
        while position < len(text):
            found = _RULE.match(text, position)
            try:
                if not found:
                    raise re.error("each is DEFAULT or RULE:pattern/replacement/[L|U]")
                is_default = found[1] is None
                pattern, replacement, case = ("(?s).+", "$0", "") if is_default else found.groups()
                self._rules.append(_Rule(re.compile(pattern), replacement, case))
            except re.error as error:
                message = f"Cannot read rule {len(self._rules) + 1} of ssl.principal.mapping.rules"
                raise SecuritySettingError(f"{message}: {error}.") from None
            position = found.end()

    def user_of(self, certificate: bytes) -> str:
        subject = subject_of(x509.load_der_x509_certificate(certificate))
        for rule in self._rules:
            if rule.pattern.fullmatch(subject):
                return rule.apply(subject)
        raise AuthenticationError(f"no rule of ssl.principal.mapping.rules fits {subject[:300]!r}")


def subject_of(certificate: x509.Certificate) -> str:
    """As Java writes it (RFC 2253), so that ACLs made for Kafka name the same users."""
    return ",".join("+".join(map(_attribute, part)) for part in reversed(certificate.subject.rdns))


def _attribute(attribute: "x509.NameAttribute[str | bytes]") -> str:
    keyword = attribute.rfc4514_attribute_name
    if keyword in _KEYWORDS and isinstance(attribute.value, str):
        escaped = re.sub(r'[,=+<>#;"\\]|^ | $', lambda found: f"\\{found[0]}", attribute.value)
        return f"{keyword}={escaped}"
    # The value's own DER: inside a sequence, a set and a sequence, and after the type.
    der = x509.Name([attribute]).public_bytes()
    for _ in range(3):
        der = der[2 + (der[1] & 0x7F if der[1] & 0x80 else 0) :]
    return f"{attribute.oid.dotted_string}=#{der[2 + der[1] :].hex()}"
