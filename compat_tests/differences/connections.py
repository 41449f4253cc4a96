"""Differences that a client can meet in connections, limits and security."""

from compat_tests.differences.difference import Difference

DIFFERENCES = [
    Difference(
        "Request versions that Kafka 4 dropped",
        "[Served](old-clients.md)",
        "Closes the connection",
        "Deployed clients still send them",
        lambda m: m.path == "api_keys",
    ),
    Difference(
        "The first push of telemetry after a client was made to ask for its subscription again",
        "Is taken",
        "May be THROTTLING_QUOTA_EXCEEDED",
        "The client sends it at a random time in the interval, like its very first",
    ),
    Difference(
        "Features in ApiVersions",
        "Only those that clients need, for groups and transactions",
        "Also those of KRaft",
        "ottla has no KRaft",
        lambda m: m.api == "ApiVersions" and "features" in m.path,
    ),
    Difference(
        "Connections, buffers, array entries, partitions, groups, members and producer ids",
        "[Limited by default](limits.md)",
        "Unlimited by default",
        "It bounds memory",
    ),
    Difference(
        "A batch that decompresses to over 128 MiB",
        "Refused",
        "Stored",
        "It bounds memory",
    ),
    Difference(
        "A connection beyond `max.connections`",
        "Closed",
        "Left waiting",
        "The client can try another broker",
    ),
    Difference(
        "A host name in `max.connections.per.ip.overrides`",
        "Refused",
        "Resolved",
        "Accepting a connection must not wait for DNS",
    ),
    Difference(
        "A connection that does not finish its login",
        "Closed after 30 seconds",
        "Closed once it is idle",
        "Strangers cannot hold connections open",
    ),
    Difference(
        "A SCRAM login by an unknown user",
        "Fails at the second message",
        "Fails at the first",
        "It does not reveal which users exist",
    ),
    Difference(
        "OAUTHBEARER without a JWKS or a handler class",
        "Does not start",
        "Accepts unsigned tokens",
        "A forgotten setting must not let anyone in. You can [ask for them](security.md#logins)",
    ),
    Difference(
        "An unsigned token without a required scope",
        "`invalid_token`",
        "`insufficient_scope`",
        "Every refused token gets one answer, and the broker logs the cause",
    ),
    Difference(
        "A client that fetches as a replica, verifies transactions or writes a commit marker",
        "Refused",
        "Allowed with ClusterAction, or with no authorizer",
        "[Only brokers may do this](security.md#between-brokers)",
    ),
]
