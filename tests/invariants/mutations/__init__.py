"""For each invariant, small edits that take it out, and a test that catches each.

docs/guarantees.md numbers the invariants.
"""

from tests.invariants.mutations import cluster, coordinators, serving, shares, storage

MUTATIONS = sorted(
    (each for part in (cluster, coordinators, serving, shares, storage) for each in part.MUTATIONS),
    key=lambda mutation: (mutation.invariant, mutation.name),
)
