"""A broker as the kit runs it. Only this one has faults, a journal and signals to isolate it."""

import gc
import importlib
import logging
import random
import signal

import trio

from ottla._client.connection import usable_versions
from ottla._launcher import report_ready, reporting_failure
from ottla._logs import set_up_logging
from ottla.broker.api.routes import usual_routes
from ottla.broker.server import Started, run_broker
from ottla.broker.settings import load_settings
from ottla.protocol import codec
from ottla.testing._forking import Launch
from ottla.testing._interceptor import Interceptor
from ottla.testing._process import HEAL, ISOLATE

logger = logging.getLogger("ottla")

_FIRST_REQUESTS = {0, 1, 2, 3, 18, 19, 22, 66}
_FETCH = 1
_FIRST_IMPORTS = ("encodings.idna",)


def prepare() -> None:
    """Does once what each broker would do on first use."""
    load_settings(None, {}, {})
    for name in _FIRST_IMPORTS:
        importlib.import_module(name)
    for route in usual_routes():
        request_class, version = route.request_class, route.max_version
        key = request_class.API_KEY
        if key in _FIRST_REQUESTS or not route.is_advertised:
            for each in {version, min(version, usable_versions(request_class)[-1])}:
                codec.counting_decoder(request_class, each)
                codec.encoder(request_class.RESPONSE, each)
        if key == _FETCH or not route.is_advertised:  # Brokers send these too.
            codec.encoder(request_class, version)
            codec.decoder(request_class.RESPONSE, version)


def run(launch: Launch) -> None:
    random.seed()
    gc.enable()
    set_up_logging("text")
    with reporting_failure():
        trio.run(_serve, launch)


async def _serve(launch: Launch) -> None:
    settings, ignored = load_settings(None, {}, launch.settings)
    if ignored:
        logger.warning("These settings have no effect: %s.", "; ".join(ignored))
    stop = trio.Event()

    def on_started(started: Started) -> None:
        nursery.start_soon(obey_signals, started)
        logger.info("Broker %d is ready.", settings.node_id)
        report_ready()

    async def obey_signals(started: Started) -> None:
        async for number in signals:
            if number == signal.SIGTERM:
                stop.set()
            else:
                started.broker.membership.set_isolated(number == ISOLATE)

    with trio.open_signal_receiver(signal.SIGTERM, ISOLATE, HEAL) as signals:
        async with trio.open_nursery() as nursery:
            await run_broker(settings, stop, on_started, interceptor=Interceptor(launch.folder))
            nursery.cancel_scope.cancel()
    logger.info("Stopped.")
