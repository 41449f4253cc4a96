"""Starts Spark's JVM without its start-up chatter, and explains a start that fails."""

import os
import re
import shlex
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from ottla.pipeline.errors import SparkSetupError
from ottla.pipeline.spark.installation import PACKAGES, submit_arguments

_STDOUT, _STDERR = 1, 2
_DRAIN_WAIT_S = 5


def launch_spark(settings: Mapping[str, str]) -> None:
    """Starts the JVM and its SparkContext. Settings only take effect in full at this point."""
    from pyspark import SparkConf, SparkContext
    from pyspark.errors import PySparkRuntimeError
    from pyspark.java_gateway import launch_gateway

    # Workers must run the driver's Python, which in a virtual environment may not be on PATH.
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    output, errors = _HeldOutput(_STDOUT), _HeldOutput(_STDERR)
    try:
        with (
            _submitting_packages(settings[PACKAGES]),
            output.capture() as stdout,
            errors.capture() as stderr,
        ):
            conf = SparkConf().setAll(list(settings.items()))
            streams = {"stdout": stdout, "stderr": stderr}
            gateway = launch_gateway(conf, streams)  # type: ignore[no-untyped-call]
    except PySparkRuntimeError:
        raise _explain(output.wait_for_all() + errors.wait_for_all()) from None
    try:
        SparkContext(conf=conf, gateway=gateway)
    finally:
        output.pass_on_the_rest()
        errors.pass_on_the_rest()


@contextmanager
def _submitting_packages(packages: str) -> Iterator[None]:
    """A `--packages` in PYSPARK_SUBMIT_ARGS beats every setting, so a later one has to beat it."""
    original = os.environ.get("PYSPARK_SUBMIT_ARGS")
    options = [word for word in submit_arguments() if word != "pyspark-shell"]
    arguments = [*options, "--packages", packages, "pyspark-shell"]
    os.environ["PYSPARK_SUBMIT_ARGS"] = shlex.join(arguments)
    try:
        yield
    finally:
        if original is None:
            del os.environ["PYSPARK_SUBMIT_ARGS"]
        else:
            os.environ["PYSPARK_SUBMIT_ARGS"] = original


class _HeldOutput:
    """One of the JVM's streams: held back while it starts, and passed on from then."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._held = bytearray()
        self._holding = True

    @contextmanager
    def capture(self) -> Iterator[int]:
        source, sink = os.pipe()
        self._reader = threading.Thread(target=self._read, args=(source,), daemon=True)
        self._reader.start()
        try:
            yield sink
        finally:
            os.close(sink)

    def wait_for_all(self) -> str:
        self._reader.join(_DRAIN_WAIT_S)
        return self._held.decode(errors="replace")

    def pass_on_the_rest(self) -> None:
        self._holding = False

    def _read(self, source: int) -> None:
        while chunk := os.read(source, 4096):
            if self._holding:
                self._held += chunk
            else:
                # Not through sys.stdout: a daemon thread must not hold its lock as Python exits.
                with suppress(OSError):
                    os.write(self._descriptor, chunk)
        os.close(source)


def download_error(output: str) -> SparkSetupError | None:
    """If Ivy's output tells of jars that it could not get."""
    missing = re.findall(r"(?:unresolved dependency|download failed): ([^\s:!\]]+)", output)
    if not missing:
        return None
    names = ", ".join(dict.fromkeys(re.sub("[#;]", ":", name) for name in missing))
    return SparkSetupError(
        f"Spark could not download {names}. Check the name and the network, or name a Maven "
        "mirror in the Spark setting spark.jars.repositories. To work offline, run once on a "
        "machine that is online, and copy its ~/.ivy2* folder to this one."
    )


def _explain(output: str) -> SparkSetupError:
    if "UnsupportedClassVersionError" in output:
        message = "This Java is too old for Spark. Point JAVA_HOME at Java 17 or later."
    else:
        message = "Spark's JVM ended while starting. Check the Java installation and the settings."
    error = download_error(output) or SparkSetupError(message)
    lines = [line for line in output.splitlines() if line.strip() and not line.startswith("\tat ")]
    error.add_note("\n".join(["Spark's last output:", *lines[-20:]]))
    return error
