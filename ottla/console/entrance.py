"""Which listener the console reads through, and whether that takes a login."""

from typing import Any

from ottla.broker.server import Started


def describe_entrance(started: Started) -> dict[str, Any]:
    settings = started.broker.static_settings
    protocols = {each.name: settings.listener_protocols[each.name] for each in started.listeners}
    with_login = [name for name, protocol in protocols.items() if protocol.startswith("SASL")]
    # Other brokers are sure to be reachable by the listener that this one uses for them.
    name = with_login[0] if with_login else settings.inter_broker_listener_name
    [bound] = [each for each in started.listeners if each.name == name]
    is_secured = bool(settings.authorizer_class_name) or set(protocols.values()) != {"PLAINTEXT"}
    mechanisms, tls = (), None
    if with_login:
        from ottla.broker.settings.security import for_listener, value_in

        texts = for_listener(settings.static, name)
        mechanisms = value_in(texts, "sasl.enabled.mechanisms")
        if protocols[name] == "SASL_SSL":
            tls = {key: text for key, text in texts.items() if key.startswith("ssl.")}
    return {
        "node_id": settings.node_id,
        "advertised": started.advertised[name],
        "local": ("127.0.0.1" if bound.is_wildcard else bound.host, bound.port),
        "has_actions": settings.console_actions,
        "is_secured": is_secured,
        "mechanisms": mechanisms,
        "tls": tls,
    }
