"""The topic in which `load` and `replay` note what they have written.

A note is committed in one transaction with the records that it counts, so the two never differ.
Its key starts with the id of the target, so a topic that is made anew starts with nothing.
"""

TOPIC = "__ottla_progress"
CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(16 << 20)}
