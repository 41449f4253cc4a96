"""The web process. Being a process of its own, it cannot stall the broker's loop."""

import logging
import os
import socket
import sys
import threading

_NICENESS = 5
# The message browser sends two offsets for each partition in the URL.
_MAX_HEAD_BYTES = 1 << 20


def _end_with_the_broker() -> None:
    os.read(0, 1)
    os._exit(0)


def main(listening: str, channel: str, log_format: str, *host_names: str) -> None:
    threading.Thread(target=_end_with_the_broker, daemon=True).start()
    os.nice(_NICENESS)
    import trio
    from hypercorn.config import Config
    from hypercorn.trio import serve

    from ottla._logs import set_up_logging
    from ottla.console.link import BrokerLink
    from ottla.console.routes import build_app

    set_up_logging(log_format)
    config = Config()
    config.bind = [f"fd://{listening}"]
    config.errorlog = logging.getLogger("hypercorn")
    config.include_server_header = False
    config.h11_max_incomplete_size = _MAX_HEAD_BYTES
    app = build_app(BrokerLink(socket.socket(fileno=int(channel))), host_names)
    trio.run(serve, app, config)  # type: ignore[arg-type]


if __name__ == "__main__":
    main(*sys.argv[1:])
