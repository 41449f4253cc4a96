"""Adds jars and classes to a running Spark, for its driver and its executors.

Classes are compiled by Janino, which Spark includes, so users need no JDK. It knows neither
lambdas nor generic types.
"""

from __future__ import annotations

import atexit
import functools
import shutil
import tempfile
import threading
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ottla.pipeline.errors import SparkSetupError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_adding = threading.Lock()


def install(spark: SparkSession, name: str, source: str) -> None:
    """Makes the classes in this Java source available. Only the first call compiles them."""
    with _adding:
        jar = _compile(spark._jvm, name, source)
    add_jar(spark, jar)


def add_jar(spark: SparkSession, path: Path) -> None:
    jvm: Any = spark._jvm
    with _adding:
        _loader(jvm).addURL(jvm.java.io.File(str(path)).toURI().toURL())
        _ship(spark.sparkContext._jsc, path)


def has_class(spark: SparkSession, name: str) -> bool:
    return _loader(spark._jvm).getResource(f"{name.replace('.', '/')}.class") is not None


@functools.lru_cache(256)
def _ship(context: Any, path: Path) -> None:
    """Once for each SparkContext."""
    context.addJar(path.as_uri())


def _loader(jvm: Any) -> Any:
    """The one that spark-submit made for the application's jars, which all sessions ask."""
    loader, found = jvm.java.lang.Thread.currentThread().getContextClassLoader(), None
    while loader is not None:
        if loader.getClass().getSimpleName() in (
            "MutableURLClassLoader",
            "ChildFirstURLClassLoader",
        ):
            found = loader
        loader = loader.getParent()
    if found is None:
        raise SparkSetupError("This Spark cannot take more jars. Start it with spark-submit.")
    return found


@functools.cache
def _compile(jvm: Any, name: str, source: str) -> Path:
    compiler = jvm.org.codehaus.janino.SimpleCompiler()
    compiler.setParentClassLoader(_loader(jvm))
    compiler.cook(source)
    folder = Path(tempfile.mkdtemp(prefix="ottla-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    classes = compiler.getBytecodes()
    with zipfile.ZipFile(folder / f"{name}.jar", "w") as jar:
        for each in classes:
            jar.writestr(f"{each.replace('.', '/')}.class", bytes(classes[each]))
    return folder / f"{name}.jar"
