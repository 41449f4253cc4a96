"""--listen and --advertise, which move the first listener and keep its name."""

from ottla.broker.settings.declaration import InvalidValueError
from ottla.broker.settings.listeners import Listener, split_address

LISTEN = "--listen"
ADVERTISE = "--advertise"


def listen_overrides(listen: str | None, advertise: str | None) -> dict[str, str]:
    """Overrides for `load_settings`.

    They keep the flags' own names, because what they mean depends on the listeners in the file.
    """
    flags = {LISTEN: listen, ADVERTISE: advertise}
    return {flag: address for flag, address in flags.items() if address is not None}


def moved(listener: Listener, flag: str, text: str) -> Listener:
    """The listener at a flag's address. A bare host or a bare port keeps the other part."""
    address = text.strip().removeprefix(f"{listener.name}://")
    if address.isdigit():
        address = f"{listener.address.rpartition(':')[0]}:{address}"
    elif address and (":" not in address or address.endswith("]")):
        address = f"{address}:{listener.port}"
    host_and_port = split_address(address)
    if host_and_port is None:
        reason = (
            "It must be HOST:PORT with a port up to 65535, such as localhost:9092 or [::1]:9092."
        )
        raise InvalidValueError(flag, text, reason)
    return Listener(listener.name, *host_and_port)
