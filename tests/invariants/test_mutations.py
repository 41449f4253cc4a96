"""The table of mutations keeps up with the code. `python -m tests.invariants` runs them."""

import ast
import re
from pathlib import Path

from tests.invariants.mutations import MUTATIONS

ROOT = Path(__file__).parents[2]


def test_each_mutation_still_applies_and_names_a_test():
    for mutation in MUTATIONS:
        ast.parse(mutation.applied_to((ROOT / mutation.path).read_text()))
        path, _, name = mutation.test.partition("::")
        assert f"def {name}(" in (ROOT / path).read_text(), mutation


def test_each_documented_invariant_has_a_mutation():
    documented = re.findall(r"^\| (\d+) \|", (ROOT / "docs/guarantees.md").read_text(), re.M)
    assert {mutation.name[:-1] for mutation in MUTATIONS} == set(documented)
