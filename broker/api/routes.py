"""Importing this registers the handlers in every module of its package."""

import importlib
import pkgutil

from ottla.broker import api

for _module in pkgutil.iter_modules(api.__path__):
    importlib.import_module(f"{api.__name__}.{_module.name}")
