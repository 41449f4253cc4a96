"""JAAS, the syntax in which Java's settings hold user names and passwords."""

import re
from typing import NamedTuple

from ottla.protocol.security.errors import SecuritySettingError

_TOKEN = re.compile(
    r"""\s+|//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[={};]|[^\s={};"']+)|(.)""",
    re.DOTALL,
)
_FLAGS = ("required", "requisite", "sufficient", "optional")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_MODULES = {
    "PLAIN": "plain.PlainLoginModule",
    "SCRAM": "scram.ScramLoginModule",
    "OAUTHBEARER": "oauthbearer.OAuthBearerLoginModule",
}


class LoginModule(NamedTuple):
    name: str
    """The class, without its package."""
    options: dict[str, str]

    def __repr__(self) -> str:
        return f"LoginModule({self.name})"


def module_class(mechanism: str) -> str:
    return f"org.apache.kafka.common.security.{_MODULES[mechanism.partition('-')[0]]}"


def format_module(mechanism: str, options: dict[str, str]) -> str:
    """A value for sasl.jaas.config."""
    escaped = {name: re.sub(r'(["\\])', r"\\\1", value) for name, value in options.items()}
    pairs = "".join(f' {name}="{value}"' for name, value in escaped.items())
    return f"{module_class(mechanism)} required{pairs};"


def parse_module(text: str, origin: str) -> LoginModule:
    """Reads a value of sasl.jaas.config."""
    tokens = _tokens(text, origin)
    module = _take_module(tokens, origin)
    if tokens:
        raise _malformed(origin)
    return module


def parse_file(text: str, origin: str) -> dict[str, list[LoginModule]]:
    """Reads a JAAS file's sections, such as `KafkaServer { ... };`."""
    tokens, sections = _tokens(text, origin), dict[str, list[LoginModule]]()
    while tokens:
        modules = sections.setdefault(_unquoted(tokens.pop()), [])
        _expect(tokens, "{", origin)
        while tokens[-1:] != ["}"]:
            modules.append(_take_module(tokens, origin))
        _expect(tokens, "}", origin)
        _expect(tokens, ";", origin)
    return sections


def _tokens(text: str, origin: str) -> list[str]:
    """Last first."""
    found = _TOKEN.findall(text)
    if any(stray for _, stray in found):
        raise _malformed(origin)
    return [token for token, _ in reversed(found) if token]


def _take_module(tokens: list[str], origin: str) -> LoginModule:
    if len(tokens) < 3 or tokens[-2].lower() not in _FLAGS:
        raise _malformed(origin)
    module = LoginModule(tokens.pop().rpartition(".")[2], {})
    tokens.pop()
    while len(tokens) > 3 and tokens[-2] == "=" and tokens[-3] != ";":
        name, _, value = tokens.pop(), tokens.pop(), tokens.pop()
        module.options[_unquoted(name)] = _unquoted(value)
    _expect(tokens, ";", origin)
    return module


def _expect(tokens: list[str], wanted: str, origin: str) -> None:
    if not tokens or tokens.pop() != wanted:
        raise _malformed(origin)


def _unquoted(token: str) -> str:
    if token[0] not in "\"'":
        return token
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), token[1:-1])


def _malformed(origin: str) -> SecuritySettingError:
    return SecuritySettingError(
        f'Cannot read {origin}. A login module is written as: CLASS required name="value" ...;'
    )
