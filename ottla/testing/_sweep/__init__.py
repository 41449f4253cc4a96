"""`kafka_faults`: runs a test cleanly, and then under each fault that its requests make possible.

`cases` picks the faults, and `runs` repeats the test. In each run, `watch` sets the fault from the
test's side, and `strikes` carries it out in the broker. `evidence`, `advice` and `explanation`
make the report of a failure.
"""
