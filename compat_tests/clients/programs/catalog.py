"""Each program, what it can do, and how it is built."""

import functools
import shutil
import sys
from pathlib import Path

from compat_tests.clients.programs.program import Program
from compat_tests.clients.segments import CODECS
from compat_tests.clients.versions import (
    GO_MODULES,
    NPM_PACKAGES,
    OLD_JAVA,
    OLD_KAFKA_PYTHON,
    OLD_LIBRDKAFKA,
)
from harness.builds import BUILD_TIMEOUT_S, built
from harness.jars import resolve
from harness.java import compiled, java_command
from harness.processes import run

HERE = Path(__file__).parent
BEFORE_ZSTD = [codec for codec in CODECS if codec != "zstd"]


def go_command(name):
    def build(folder):
        shutil.copytree(HERE / "go", folder, dirs_exist_ok=True)
        # The same source serves sarama under its former name.
        source = (folder / "sarama" / "main.go").read_text()
        (folder / "old-sarama").mkdir()
        (folder / "old-sarama" / "main.go").write_text(
            source.replace(GO_MODULES["sarama"][0], GO_MODULES["old-sarama"][0])
        )
        pins = "".join(f"require {module} v{version}\n" for module, version in GO_MODULES.values())
        (folder / "go.mod").write_text(f"module programs\ngo 1.26.0\n{pins}")
        command = ["env", "CGO_ENABLED=0", "go", "-C", folder, "build", "-mod=mod", "-o", "bin/"]
        # Without optimization and debug tables, the build is quicker.
        command += ["-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w", "-buildvcs=false"]
        run([*command, "./..."], timeout_s=BUILD_TIMEOUT_S)

    sources = [path.read_text() for path in sorted(HERE.glob("go/*/*.go"))]
    return [built("go", [GO_MODULES, sources], build) / "bin" / name]


def _kafkajs():
    def install(folder):
        pins = [f"{name}@{version}" for name, version in NPM_PACKAGES.items()]
        command = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", *pins]
        run(command, timeout_s=BUILD_TIMEOUT_S)

    modules = built("kafkajs", NPM_PACKAGES, install) / "node_modules"
    return ["env", f"NODE_PATH={modules}", "node", HERE / "kafkajs_program.js"]


def _java(version):
    # Compiled once, for the newest: the JVM looks for a method only when it is called.
    classes = compiled(HERE / "OldJava.java", _java_jars(OLD_JAVA[-1]))
    return java_command("OldJava", jars=_java_jars(version), extra_classpath=[classes])


def _java_jars(version):
    return resolve(f"org.apache.kafka:kafka-clients:{version}", "org.slf4j:slf4j-simple:1.7.36")


def _python(module, *pip_arguments):
    def install(folder):
        command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder]
        run([*command, *pip_arguments], timeout_s=BUILD_TIMEOUT_S)

    packages = built(module, pip_arguments, install)
    path = f"PYTHONPATH={packages}:{HERE.parents[2]}"
    return ["env", path, sys.executable, "-m", f"{__package__}.{module}"]


def _kafka_python():
    return _python("old_kafka_python", f"kafka-python=={OLD_KAFKA_PYTHON}", "six==1.17.0")


def _librdkafka():
    # The wheel is for an older Python, but the library inside it is for any.
    wheel = ["--python-version=3.8", "--platform=manylinux1_x86_64", "--only-binary=:all:"]
    return _python("old_librdkafka", *wheel, f"confluent-kafka=={OLD_LIBRDKAFKA}")


def _go_program(name, **abilities):
    label = f"{name.removeprefix('old-')}-{GO_MODULES[name][1]}"
    return Program(label, functools.partial(go_command, name), CODECS, ["go"], **abilities)


def _java_program(version):
    release = tuple(map(int, version.split(".")))
    has_format_2 = release >= (0, 11)
    return Program(
        f"java-{version}",
        functools.partial(_java, version),
        CODECS if release >= (2, 1) else BEFORE_ZSTD,
        ["java"] if has_format_2 else ["java", "old_formats"],
        has_headers=has_format_2,
        has_transactions=has_format_2,
    )


PROGRAMS = [
    _go_program("franz-go"),
    _go_program("sarama"),
    # It sends OffsetCommit 1.
    _go_program("old-sarama", has_groups_on_kafka_4=False),
    _go_program("kafka-go", has_transactions=False, reads_empty_as_null=True),
    Program(f"kafkajs-{NPM_PACKAGES['kafkajs']}", _kafkajs, ["none", "gzip", "snappy"], ["node"]),
    Program(f"kafka-python-{OLD_KAFKA_PYTHON}", _kafka_python, CODECS, [], has_transactions=False),
    # Against Kafka 4 it cannot look up where a new group starts.
    Program(
        f"librdkafka-{OLD_LIBRDKAFKA}",
        _librdkafka,
        CODECS,
        ["linux_x86"],
        has_groups_on_kafka_4=False,
    ),
    *map(_java_program, OLD_JAVA),
]
