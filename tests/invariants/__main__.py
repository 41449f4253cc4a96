"""Applies each mutation to a copy of the source, and reports any that goes unnoticed."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.invariants.mutations import MUTATIONS

_ROOT = Path(__file__).parents[2]
_FOLDERS = "broker compat_tests controller harness ottla pipeline protocol tests"
_TESTS_FAILED = 1
_PATIENCE_S = 300
"""In place of pytest's own limit, by which a test that hangs would count as one that fails."""


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.invariants", description=__doc__)
    parser.add_argument("names", nargs="*", help="such as 7b (default: all)")
    parser.add_argument("--seeds", type=int, help="try so many simulator seeds, and not the tests")
    parser.add_argument("--check", action="store_true", help="only list those that no longer apply")
    options = parser.parse_args()
    chosen = [each for each in MUTATIONS if each.name in options.names or not options.names]
    if unknown := set(options.names) - {each.name for each in chosen}:
        parser.error(f"There is no mutation {unknown.pop()}.")
    outdated = {each: why for each in chosen if (why := each.why_outdated(_ROOT))}
    for mutation, why in outdated.items():
        print(f"{mutation.name:4} NO LONGER APPLIES. {why}", flush=True)
    usable = [each for each in chosen if each not in outdated]
    print(f"{len(usable)} of {len(chosen)} apply.", flush=True)
    if outdated:
        print("Bring the others up to date in tests/invariants/mutations.", flush=True)
    are_caught = options.check or not usable or _are_all_caught(usable, options.seeds)
    return bool(outdated) or not are_caught


def _are_all_caught(chosen, seed_count):
    survivors = []
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for name in _FOLDERS.split():
            shutil.copytree(_ROOT / name, copy / name, symlinks=True)
        for name in ("conftest.py", "pyproject.toml"):
            shutil.copy(_ROOT / name, copy)
        tests = sorted({each.test for each in chosen})
        if not seed_count and (unchanged := _pytest(copy, *tests)).returncode:
            sys.exit(f"These tests must pass without a mutation.\n{unchanged.stdout}")
        for mutation in chosen:
            try:
                catcher, fault = _try(copy, mutation, seed_count), "NOT CAUGHT"
            except subprocess.TimeoutExpired:
                catcher, fault = None, f"HANGS. Make {mutation.test} fail by itself."
            print(f"{mutation.name:4} {catcher or fault}", flush=True)
            survivors += [] if catcher else [mutation.name]
    print(f"{len(chosen) - len(survivors)} of {len(chosen)} were caught.")
    return not survivors


def _try(copy, mutation, seed_count):
    """Returns what caught it."""
    path = copy / mutation.path
    source = path.read_text()
    try:
        _rewrite(path, mutation.applied_to(source))
        if seed_count:
            output = _run(
                copy, "tests.simulation", f"--seeds={seed_count}", "--stop-after=1"
            ).stdout
            return (found := re.search("^Seed .*", output, re.MULTILINE)) and found[0][:150]
        ended = _pytest(copy, "--timeout=0", mutation.test, timeout_s=_PATIENCE_S)
        return ended.returncode == _TESTS_FAILED and mutation.test
    finally:
        _rewrite(path, source)


def _rewrite(path, source):
    path.write_text(source)
    # Python would take a cached module of the same size and second for this one.
    for cached in path.parent.glob(f"__pycache__/{path.stem}.*"):
        cached.unlink()


def _pytest(copy, *arguments, timeout_s=None):
    return _run(copy, "pytest", "-qx", "--tb=line", *arguments, timeout_s=timeout_s)


def _run(copy, module, *arguments, timeout_s=None):
    return subprocess.run(
        [sys.executable, "-m", module, *arguments],
        cwd=copy,
        env=os.environ | {"PYTHONPATH": str(copy)},
        stdout=subprocess.PIPE,
        text=True,
        check=False,
        timeout=timeout_s,
    )


if __name__ == "__main__":
    sys.exit(main())
