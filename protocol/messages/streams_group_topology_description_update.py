"""StreamsGroupTopologyDescriptionUpdate hands over an application's graph of processors."""

from ottla.protocol.schema import Request, Response, Struct, field


class TopologyDescriptionNode(Struct):
    name: str = field("string")
    node_type: int = field("int8")
    source_topics: list[str] = field(["string"])
    sink_topic: str | None = field("string", nullable="0+", default=None)
    stores: list[str] = field(["string"])
    successors: list[str] = field(["string"])


class TopologyDescriptionSubtopology(Struct):
    subtopology_id: str = field("string")
    nodes: list[TopologyDescriptionNode] = field([TopologyDescriptionNode])


class TopologyDescriptionGlobalStore(Struct):
    source: TopologyDescriptionNode = field(TopologyDescriptionNode)
    processor: TopologyDescriptionNode = field(TopologyDescriptionNode)


class TopologyDescription(Struct):
    subtopologies: list[TopologyDescriptionSubtopology] = field([TopologyDescriptionSubtopology])
    global_stores: list[TopologyDescriptionGlobalStore] = field([TopologyDescriptionGlobalStore])


class StreamsGroupTopologyDescriptionUpdateResponse(Response, versions="0", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)


class StreamsGroupTopologyDescriptionUpdateRequest(
    Request,
    api_key=93,
    versions="0",
    flexible=0,
    response=StreamsGroupTopologyDescriptionUpdateResponse,
):
    group_id: str = field("string")
    member_id: str = field("string")
    topology_epoch: int = field("int32")
    topology_description: TopologyDescription = field(TopologyDescription)
