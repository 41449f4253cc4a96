"""What is installed on this machine, and what the user has already told Spark."""

import importlib.util
import itertools
import os
import shlex
import shutil
from pathlib import Path

from ottla._properties import PropertiesError, read_properties
from ottla.pipeline.errors import SparkSetupError

PACKAGES = "spark.jars.packages"
_SUBMIT_FLAGS = {"--packages": PACKAGES, "--master": "spark.master", "--name": "spark.app.name"}


def find_spark_home() -> Path:
    """The Spark that pyspark will start."""
    spec = importlib.util.find_spec("pyspark")
    if spec is None or spec.origin is None:
        raise SparkSetupError("PySpark is not installed. Run: pip install 'ottla[spark]'")
    return Path(os.environ.get("SPARK_HOME") or Path(spec.origin).parent)


def connector_for(spark_home: Path) -> str:
    """The Maven name of the Kafka connector, which must match both Spark's and Scala's version."""
    for jar in (spark_home / "jars").glob("spark-core_*-*.jar"):
        scala_version, _, spark_version = jar.stem.removeprefix("spark-core_").partition("-")
        return f"org.apache.spark:spark-sql-kafka-0-10_{scala_version}:{spark_version}"
    raise SparkSetupError(
        f"{spark_home} does not hold Spark's jars. "
        "Correct or unset SPARK_HOME, or run: pip install --force-reinstall pyspark"
    )


def require_java() -> None:
    if java_home := os.environ.get("JAVA_HOME"):
        if not shutil.which("java", path=Path(java_home) / "bin"):
            raise SparkSetupError(
                f"JAVA_HOME is {java_home}, which has no bin/java. "
                "Point it at Java 17 or later, or unset it."
            )
    elif not shutil.which("java"):
        raise SparkSetupError(
            "Spark needs Java, and there is no java on PATH. "
            "Install Java 17 or later, or set JAVA_HOME."
        )


def submit_arguments() -> list[str]:
    return shlex.split(os.environ.get("PYSPARK_SUBMIT_ARGS") or "pyspark-shell")


def ambient_settings(spark_home: Path) -> dict[str, str]:
    """Settings from spark-defaults.conf, under those from PYSPARK_SUBMIT_ARGS."""
    conf_dir = Path(os.environ.get("SPARK_CONF_DIR") or spark_home / "conf")
    properties = conf_dir / "spark-defaults.conf"
    words = [
        part
        for word in submit_arguments()
        for part in (word.split("=", 1) if word.startswith("--") else [word])
    ]
    submitted = {}
    for flag, value in itertools.pairwise(words):
        if flag in ("--conf", "-c"):
            key, _, setting = value.partition("=")
            submitted[key] = setting
        elif flag in _SUBMIT_FLAGS:
            submitted[_SUBMIT_FLAGS[flag]] = value
        elif flag == "--properties-file":
            properties = Path(value)
    return _spark_properties(properties) | submitted


def _spark_properties(path: Path) -> dict[str, str]:
    try:
        entries = read_properties(path) if path.is_file() else []
    except PropertiesError as error:
        raise SparkSetupError(str(error)) from None
    return {key: value for key, value, _ in entries if key.startswith("spark")}
