"""DescribeUserScramCredentials shows which users have a password, and for which mechanisms."""

from ottla.protocol.schema import Request, Response, Struct, field


class CredentialInfo(Struct):
    mechanism: int = field("int8")
    iterations: int = field("int32")


class DescribeUserScramCredentialsResult(Struct):
    user: str = field("string")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")
    credential_infos: list[CredentialInfo] = field([CredentialInfo])


class DescribeUserScramCredentialsResponse(Response, versions="0", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")
    results: list[DescribeUserScramCredentialsResult] = field([DescribeUserScramCredentialsResult])


class UserName(Struct):
    name: str = field("string")


class DescribeUserScramCredentialsRequest(
    Request, api_key=50, versions="0", flexible=0, response=DescribeUserScramCredentialsResponse
):
    users: list[UserName] | None = field([UserName], nullable="0+")
