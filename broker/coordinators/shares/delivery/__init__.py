"""Hands a partition's records to a share group's workers, at that partition's leader.

`Window` decides, without I/O, who gets which offsets and what an acknowledgement means.
`SharePartition` gives it the log, the clock and the stored state. `Queues` holds a broker's share
partitions and the workers' sessions. Locks live only in memory, so a new leader starts with none.
"""
