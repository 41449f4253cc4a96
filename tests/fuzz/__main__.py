"""`make fuzz`: each target in turn, guided by coverage, in a process of its own."""

import argparse
import gc
import importlib.util
import logging
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from types import FunctionType

WORK = Path("build/fuzz")
KERNEL = "ottla.protocol.records._kernel"
SANITIZED_KERNEL = WORK / "_kernel.so"
NATIVE_TARGETS = "kernel", "messages"


def main():
    parser = argparse.ArgumentParser(prog="make fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help="default: all")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return fuzz(args.targets[0], args.seconds, args.child)
    from tests.fuzz.targets import TARGETS

    if unknown := set(args.targets) - set(TARGETS):
        parser.error(f"There is no target {unknown.pop()}. There are: {', '.join(TARGETS)}.")
    WORK.mkdir(parents=True, exist_ok=True)
    passed = [run_child(name, args.seconds) for name in args.targets or TARGETS]
    return int(not all(passed))


def run_child(name, seconds):
    log = WORK / f"{name}.log"
    variables = os.environ | (build_sanitized_kernel() if name in NATIVE_TARGETS else {})
    with tempfile.TemporaryDirectory() as folder, log.open("wb") as output:
        command = [sys.executable, "-m", "tests.fuzz", name, f"--seconds={seconds}"]
        status = subprocess.call(
            [*command, f"--child={folder}"], stdout=output, stderr=output, env=variables
        )
    runs = re.findall(r"number_of_executed_units: (\d+)", log.read_text(errors="replace"))
    verdict = f"FAILED, see {log}" if status else "passed"
    print(f"{name}: {runs[-1] if runs else 'no'} inputs, {verdict}", flush=True)
    return not status


def build_sanitized_kernel():
    """Returns the variables under which Python can load it. It needs GCC."""
    flags = ["-shared", "-fPIC", "-O1", "-g", "-fsanitize=address,undefined"]
    flags += ["-fno-sanitize-recover=all", f"-I{sysconfig.get_path('include')}"]
    subprocess.check_call(
        ["gcc", *flags, "protocol/records/_kernel.c", "protocol/_codec.c", "-o", SANITIZED_KERNEL]
    )
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    options = "detect_leaks=0:abort_on_error=1"
    return {"LD_PRELOAD": runtime, "ASAN_OPTIONS": options, "PYTHONMALLOC": "malloc"}


def fuzz(name, seconds, folder):
    import atheris

    if name in NATIVE_TARGETS:
        spec = importlib.util.spec_from_file_location(KERNEL, SANITIZED_KERNEL)
        sys.modules[KERNEL] = importlib.util.module_from_spec(spec)
    from tests.fuzz.targets import TARGETS

    if name == "messages":  # Elsewhere this would only add half a minute to the start.
        instrument_decoders(atheris)
    logging.getLogger("ottla").addHandler(logging.NullHandler())
    corpus = WORK / name
    corpus.mkdir(exist_ok=True)
    instrument(atheris)
    with TARGETS[name].open(folder) as (run, seeds):
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
        flags = [f"-max_total_time={seconds}", "-timeout=20", "-print_final_stats=1"]
        atheris.Setup([sys.argv[0], str(corpus), *flags, f"-artifact_prefix={WORK}/{name}-"], run)
        atheris.Fuzz()


def instrument_decoders(atheris):
    from ottla.protocol.codec import in_python
    from tests.fuzz.parsers import LAYOUTS

    for layout in LAYOUTS:
        atheris.instrument_func(in_python(*layout, "decode"))


def instrument(atheris):
    """Our own functions. Its import hook does not see those of an editable install."""
    roots = tuple(str(Path(name).resolve()) for name in ("broker", "controller", "protocol"))
    for each in gc.get_objects():
        if type(each) is FunctionType and os.path.realpath(each.__code__.co_filename).startswith(
            roots
        ):
            atheris.instrument_func(each)


sys.exit(main())
