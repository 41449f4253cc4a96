"""How securing a connection fails. No message holds a secret."""

from ottla._explained import ExplainedError


class SecuritySettingError(ExplainedError):
    """The settings, or the files that they name, cannot be used."""


class AuthenticationError(ExplainedError):
    """One end did not accept who the other claims to be."""
