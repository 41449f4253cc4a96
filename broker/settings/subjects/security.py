"""The settings of TLS, SASL and access control, and how a listener gets values of its own."""

import re
from collections.abc import Mapping
from typing import Any

from ottla.broker.settings.declaration import Setting, SettingError, Settings, declare
from ottla.broker.settings.values import (
    BOOLEAN,
    LIST,
    PASSWORD,
    STRING,
    Kind,
    any_of,
    int32,
    int64,
    one_of,
)
from ottla.protocol.security.client import SECURITY_PROTOCOLS

JAAS_FILE = "java.security.auth.login.config"
HTTP_LISTENER = "HTTP"
"""Stands for the HTTP ports in the settings of a listener."""
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")

_KAFKA = "org.apache.kafka."
_OAUTH = f"{_KAFKA}common.security.oauthbearer."
UNSIGNED_TOKENS = f"{_OAUTH}internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler"
_AUTHORIZERS = (
    f"{_KAFKA}metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
)
_FOR_LISTENER = re.compile(
    rf"listener\.name\.([^.]+)\.(?:({'|'.join(MECHANISMS).lower()}|gssapi)\.)?(.+)"
)
_PER_LISTENER = ("ssl.", "sasl.", "principal.builder.", "connections.max.reauth.")
_STORES = ("ssl.keystore.", "ssl.truststore.", "ssl.key.password")
_PER_CLUSTER = ("sasl.mechanism.", "sasl.scram.", "ssl.allow.")
_GUARDING = (
    *_PER_LISTENER,
    "security.",
    "http.ssl.",
    "authorizer.",
    "delegation.token.",
    "zookeeper.ssl.",
    "zookeeper.sasl.",
    "create.topic.policy.",
    "alter.config.policy.",
)


def _any_case(*choices: str) -> Kind:
    lowered = [choice.lower() for choice in choices]
    return STRING.only(lambda text: text.lower() in lowered, f"one of: {', '.join(choices)}")


def _built_in(*classes: str) -> Kind:
    allowed = f"empty or {' or '.join(classes)} (Java classes cannot be loaded)"
    return STRING.only(lambda name: name.replace(".secured.", ".") in ("", *classes), allowed)


_STORE_TYPE = _any_case("PEM", "PKCS12", "JKS")
_TLS_VERSIONS = LIST.only(
    lambda names: bool({"TLSv1.2", "TLSv1.3"} & set(names)),
    "a list with TLSv1.2, TLSv1.3 or both (older versions are never used)",
)
_TLS_VERSION = one_of("TLS", "TLSv1.2", "TLSv1.3")
_HOST_CHECK = STRING.only(lambda text: text.lower() in ("", "https"), "https or empty")


def _for_zookeeper(kind: Kind, name: str) -> Any:
    return declare(kind, None, f"For ZooKeeper, in place of ssl.{name}.")


class SecuritySettings(Settings):
    security_inter_broker_protocol: str = declare(
        _any_case(*SECURITY_PROTOCOLS),
        "PLAINTEXT",
        "If inter.broker.listener.name is unset, other brokers connect to the listener of this "
        "name.",
    )
    authorizer_class_name: str = declare(
        _built_in(*_AUTHORIZERS), "", "Either of Kafka's authorizers turns ACLs on."
    )
    super_users: str = declare(
        STRING, "", "Users who may do anything, such as User:admin;User:broker."
    )
    allow_everyone_if_no_acl_found: bool = declare(
        BOOLEAN, False, "Whether a resource without any ACL is open to all."
    )
    principal_builder_class: str = declare(
        _built_in(f"{_KAFKA}common.security.authenticator.DefaultKafkaPrincipalBuilder"),
        "",
        "A principal is the SASL user, the certificate's subject, or ANONYMOUS.",
    )
    connection_failed_authentication_delay_ms: int = declare(
        int32(0), 100, "How long a failed login waits for its answer."
    )
    connections_max_login_ms: int = declare(
        int32(1), 30_000, "ottla only: the time that a connection has for TLS and its login."
    )
    connections_max_reauth_ms: int = declare(
        int64(0), 0, "Time after which a SASL client must log in again; 0 is never."
    )

    ssl_keystore_location: str | None = declare(
        STRING, None, "The file with this broker's key and certificate chain."
    )
    ssl_keystore_type: str = declare(
        _STORE_TYPE,
        "JKS",
        "The key store's format. With the default, both PKCS12 and PEM files are read; real JKS "
        "files are not.",
    )
    ssl_keystore_password: str | None = declare(PASSWORD, None, "Opens a PKCS12 key store.")
    ssl_key_password: str | None = declare(PASSWORD, None, "Opens an encrypted PEM key.")
    ssl_keystore_key: str | None = declare(PASSWORD, None, "The key as PEM, in place of a file.")
    ssl_keystore_certificate_chain: str | None = declare(
        PASSWORD, None, "The certificates for ssl.keystore.key, as PEM."
    )
    ssl_truststore_location: str | None = declare(
        STRING, None, "The file with the trusted certificates; if unset, the system's."
    )
    ssl_truststore_type: str = declare(_STORE_TYPE, "JKS", "Like ssl.keystore.type.")
    ssl_truststore_password: str | None = declare(PASSWORD, None, "Opens a PKCS12 trust store.")
    ssl_truststore_certificates: str | None = declare(
        PASSWORD, None, "The trusted certificates as PEM, in place of a file."
    )
    ssl_client_auth: str = declare(
        _any_case("none", "requested", "required"),
        "none",
        "Whether clients must show a certificate. For a SASL_SSL listener, set "
        "listener.name.LISTENER.ssl.client.auth instead.",
    )
    ssl_principal_mapping_rules: str = declare(
        STRING, "DEFAULT", "Turns a certificate's subject into a user's name."
    )
    ssl_enabled_protocols: tuple[str, ...] = declare(
        _TLS_VERSIONS, ("TLSv1.2", "TLSv1.3"), "The versions of TLS that are accepted."
    )
    ssl_protocol: str = declare(
        _TLS_VERSION, "TLSv1.3", "The newest version, if ssl.enabled.protocols is not set."
    )
    ssl_endpoint_identification_algorithm: str = declare(
        _HOST_CHECK, "https", "Empty skips the check of another broker's host name."
    )
    ssl_allow_dn_changes: bool = declare(
        BOOLEAN, False, "Whether a key store that is set live may have another subject."
    )
    ssl_allow_san_changes: bool = declare(
        BOOLEAN, False, "Whether a key store that is set live may lack host names of the old one."
    )
    password_encoder_secret: str | None = declare(
        PASSWORD, None, "Encrypts the keys and passwords that are set live, in the metadata store."
    )
    http_ssl_enable: bool = declare(
        BOOLEAN,
        False,
        "ottla only: whether the ports of --http and --schema-registry use TLS, as a listener "
        "named HTTP.",
    )

    sasl_enabled_mechanisms: tuple[str, ...] = declare(
        any_of(*MECHANISMS), (), "How clients may log in."
    )
    sasl_mechanism_inter_broker_protocol: str | None = declare(
        one_of(*MECHANISMS),
        None,
        "How brokers log in to each other. If unset, the first mechanism of their listener.",
    )
    sasl_jaas_config: str | None = declare(
        PASSWORD, None, "PLAIN's users, and this broker's own user name and password."
    )
    java_security_auth_login_config: str | None = declare(
        STRING, None, "A JAAS file, with sections KafkaServer and Client. Also read in KAFKA_OPTS."
    )
    sasl_scram_initial_users: str | None = declare(
        PASSWORD,
        None,
        "ottla only: users to create if the cluster has no SCRAM user, such as SCRAM- "
        "SHA-256=[name=admin,password=secret].",
    )
    client_users: str = declare(
        STRING, "", "As in Bitnami's image: the users of PLAIN, and the first ones of SCRAM."
    )
    client_passwords: str | None = declare(PASSWORD, None, "One for each of client.users.")
    inter_broker_user: str | None = declare(
        STRING, None, "Who brokers log in as, if no JAAS setting says. If unset, the first client."
    )
    inter_broker_password: str | None = declare(PASSWORD, None, "That of inter.broker.user.")
    sasl_server_max_receive_size: int = declare(
        int32(1), 512 << 10, "Largest request before a login."
    )
    sasl_server_callback_handler_class: str = declare(
        _built_in(f"{_OAUTH}OAuthBearerValidatorCallbackHandler", UNSIGNED_TOKENS),
        "",
        "Tokens are checked against the JWKS, unless this names the unsecured handler.",
    )
    sasl_login_callback_handler_class: str = declare(
        _built_in(f"{_OAUTH}OAuthBearerLoginCallbackHandler"),
        "",
        "A broker's own token always comes from the token endpoint.",
    )
    sasl_oauthbearer_jwks_endpoint_url: str | None = declare(
        STRING, None, "The https:, http: or file: URL of the keys that sign tokens."
    )
    sasl_oauthbearer_jwks_endpoint_refresh_ms: int = declare(
        int64(0), 3_600_000, "Time between reloads of the keys that sign tokens."
    )
    sasl_oauthbearer_expected_audience: tuple[str, ...] = declare(
        LIST, (), "A token must be for one of these; if empty, it must name no audience."
    )
    sasl_oauthbearer_expected_issuer: str | None = declare(
        STRING, None, "The issuer that a token must name."
    )
    sasl_oauthbearer_sub_claim_name: str = declare(STRING, "sub", "The claim that names the user.")
    sasl_oauthbearer_clock_skew_seconds: int = declare(
        int32(0), 30, "How far the issuer's clock may differ."
    )
    sasl_oauthbearer_token_endpoint_url: str | None = declare(
        STRING, None, "Where a broker gets its own token, if brokers use OAUTHBEARER."
    )
    sasl_oauthbearer_client_credentials_client_id: str | None = declare(
        STRING, None, "The broker's client id at the token endpoint."
    )
    sasl_oauthbearer_client_credentials_client_secret: str | None = declare(
        PASSWORD, None, "The broker's client secret at the token endpoint."
    )
    sasl_oauthbearer_scope: str | None = declare(
        STRING, None, "The scope that the broker requests from the token endpoint."
    )

    zookeeper_set_acl: bool = declare(
        BOOLEAN, False, "Whether only the brokers' ZooKeeper identity may change the znodes."
    )
    zookeeper_ssl_client_enable: bool = declare(BOOLEAN, False, "Whether ZooKeeper speaks TLS.")
    zookeeper_ssl_keystore_location: str | None = _for_zookeeper(STRING, "keystore.location")
    zookeeper_ssl_keystore_type: str | None = _for_zookeeper(_STORE_TYPE, "keystore.type")
    zookeeper_ssl_keystore_password: str | None = _for_zookeeper(PASSWORD, "keystore.password")
    zookeeper_ssl_truststore_location: str | None = _for_zookeeper(STRING, "truststore.location")
    zookeeper_ssl_truststore_type: str | None = _for_zookeeper(_STORE_TYPE, "truststore.type")
    zookeeper_ssl_truststore_password: str | None = _for_zookeeper(PASSWORD, "truststore.password")
    zookeeper_ssl_protocol: str | None = _for_zookeeper(_TLS_VERSION, "protocol")
    zookeeper_ssl_enabled_protocols: str | None = _for_zookeeper(_TLS_VERSIONS, "enabled.protocols")
    zookeeper_ssl_endpoint_identification_algorithm: str | None = _for_zookeeper(
        _HOST_CHECK, "endpoint.identification.algorithm"
    )


def listed_users(texts: Mapping[str, str]) -> dict[str, str]:
    """The passwords of client.users and then of inter.broker.user. Raises SettingError."""
    names, passwords = (
        re.findall(r"[^\s,;]+", texts.get(f"client.{what}", "")) for what in ("users", "passwords")
    )
    if len(names) != len(passwords):
        raise SettingError(
            "client.passwords (KAFKA_CLIENT_PASSWORDS) must have one password for each of "
            "client.users. Commas, semicolons and blanks separate them."
        )
    users = dict(zip(names, passwords, strict=True))
    if name := texts.get("inter.broker.user"):
        if not (password := texts.get("inter.broker.password")):
            raise SettingError("inter.broker.user needs an inter.broker.password.")
        users[name] = password
    return users


def listener_of(name: str) -> str | None:
    """The listener that a setting's prefix names."""
    found = _FOR_LISTENER.fullmatch(name)
    return found[1].upper() if found else None


def listener_setting(name: str) -> Setting | None:
    """The declaration behind listener.name.LISTENER.[MECHANISM.]SETTING."""
    found = _FOR_LISTENER.fullmatch(name)
    if not found or found[2] == "gssapi" or not name.islower():
        return None
    if not found[3].startswith(_PER_LISTENER) or found[3].startswith(_PER_CLUSTER):
        return None
    if found[2] and not found[3].startswith(("sasl.", "connections.")):
        return None
    setting = SecuritySettings.declared.get(found[3])
    return setting and setting._replace(name=name, live=found[3].startswith(_STORES))


def is_live_tls(name: str) -> bool:
    """Whether it is one listener's key store or trust store, which can change live."""
    setting = listener_setting(name)
    return setting is not None and setting.live


def guards_something(name: str) -> bool:
    """Whether a broker that ignored the setting could be less safe than its author believes."""
    if found := _FOR_LISTENER.fullmatch(name.lower()):
        # Anywhere, as a variable turns the underscores of a listener's name into dots.
        return any(f".{start}" in f".{found[3]}" for start in _GUARDING)
    return name.lower().startswith(_GUARDING)


def for_listener(static: Mapping[str, str], listener: str, mechanism: str = "") -> dict[str, str]:
    """The text of the settings, with the listener's own in place, and then the mechanism's."""
    texts, prefix = dict(static), f"listener.name.{listener.lower()}."
    for start in (prefix, f"{prefix}{mechanism.lower()}."):
        texts |= {n.removeprefix(start): text for n, text in static.items() if n.startswith(start)}
    return texts


def value_in(texts: Mapping[str, str], name: str) -> Any:
    setting = SecuritySettings.declared[name]
    return setting.parse(texts[name]) if name in texts else setting.default
