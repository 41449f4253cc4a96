"""The group coordinator: who is in each group, what they are assigned, and their offsets.

`GroupShard` holds the groups of one partition of `__consumer_offsets`. It hands each request to
the rules of its group's protocol, classic/ or consumer/, and keeps offsets/ itself. Live traffic
and loading apply records/ by the same path. zookeeper/ mirrors the outcome under /consumers.
Share groups and Streams groups plug in through kinds.py.
"""
