"""Builds the native kernel. Everything else is in pyproject.toml."""

from setuptools import Extension, setup

# Optional: without a C compiler, the same checks run in Python.
kernel = Extension(
    "ottla.protocol.records._kernel",
    ["protocol/records/_kernel.c"],
    py_limited_api=True,
    optional=True,
)

setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}})
