"""AlterUserScramCredentials sets and removes users' passwords, which the client has salted."""

from ottla.protocol.schema import Request, Response, Struct, field


class AlterUserScramCredentialsResult(Struct):
    user: str = field("string")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")


class AlterUserScramCredentialsResponse(Response, versions="0", flexible=0):
    throttle_time_ms: int = field("int32")
    results: list[AlterUserScramCredentialsResult] = field([AlterUserScramCredentialsResult])


class ScramCredentialDeletion(Struct):
    name: str = field("string")
    mechanism: int = field("int8")


class ScramCredentialUpsertion(Struct):
    name: str = field("string")
    mechanism: int = field("int8")
    iterations: int = field("int32")
    salt: bytes = field("bytes")
    salted_password: bytes = field("bytes")


class AlterUserScramCredentialsRequest(
    Request, api_key=51, versions="0", flexible=0, response=AlterUserScramCredentialsResponse
):
    deletions: list[ScramCredentialDeletion] = field([ScramCredentialDeletion])
    upsertions: list[ScramCredentialUpsertion] = field([ScramCredentialUpsertion])
