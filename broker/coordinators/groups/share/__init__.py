"""The members of share groups (KIP-932), and the partitions that each is to fetch from.

Members may have a partition in common, so none has to give anything up first: a heartbeat takes
its member straight to its target. A partition is assigned only once the group has a state in it.
That state, and the records' locks, are the business of `coordinators.shares`.
"""
