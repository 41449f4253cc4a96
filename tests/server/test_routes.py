"""The table that lets a broker start without its handlers says what they do."""

import importlib
import pkgutil
import subprocess
import sys

from ottla.broker import api
from ottla.broker.api.dispatch import ROUTES
from ottla.broker.api.routes import newest_versions

_EACH_ON_FIRST_USE = """
import re
import sys

import ottla.broker.server
from ottla.broker.api import dispatch, routes

assert not dispatch.ROUTES, "starting a broker imports handlers"
list(routes.usual_routes())
rarely_used = re.compile("ottla.*(share(?!d)|streams_|groups.streams|telemetry)|protobuf")
loaded = [name for name in sys.modules if rarely_used.search(name) and ".settings." not in name]
assert not loaded, f"an idle broker imports {loaded}"
for key, newest in routes.newest_versions(with_private=True).items():
    versions = range(routes.oldest_version(key), newest + 1)
    assert sorted(routes.find_route(key).handlers) == list(versions), key
"""


def test_the_table_has_every_handler_with_its_versions():
    for module in pkgutil.iter_modules(api.__path__):
        importlib.import_module(f"{api.__name__}.{module.name}")
    for with_private in (False, True):
        assert newest_versions(with_private) == {
            key: route.max_version
            for key, route in ROUTES.items()
            if with_private or route.is_advertised
        }


def test_no_handler_is_imported_before_its_first_use_and_then_it_is_whole():
    subprocess.run([sys.executable, "-c", _EACH_ON_FIRST_USE], check=True, timeout=120)
