"""What consumers put in the opaque bytes of JoinGroup and SyncGroup.

On the wire each follows its version as an int16. A newer version only adds fields at the end.
"""

from ottla.protocol.schema import Struct, field


class TopicPartition(Struct):
    topic: str = field("string")
    partitions: list[int] = field(["int32"])


class ConsumerProtocolSubscription(Struct, versions="0-3"):
    topics: list[str] = field(["string"])
    user_data: bytes | None = field("bytes", nullable="0+", default=None)
    owned_partitions: list[TopicPartition] = field([TopicPartition], "1+")
    generation_id: int = field("int32", "2+", default=-1)
    rack_id: str | None = field("string", "3+", nullable="3+", default=None)


class ConsumerProtocolAssignment(Struct, versions="0-3"):
    assigned_partitions: list[TopicPartition] = field([TopicPartition])
    user_data: bytes | None = field("bytes", nullable="0+", default=None)
