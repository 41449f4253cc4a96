"""DescribeCluster shows the cluster's id, controller and brokers."""

from ottla.protocol.schema import INT32_MIN, Request, Response, Struct, field


class DescribeClusterBroker(Struct):
    broker_id: int = field("int32")
    host: str = field("string")
    port: int = field("int32")
    rack: str | None = field("string", nullable="0+", default=None)
    is_fenced: bool = field("bool", "2+")


class DescribeClusterResponse(Response, versions="0-2", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)
    endpoint_type: int = field("int8", "1+", default=1)
    cluster_id: str = field("string")
    controller_id: int = field("int32", default=-1)
    brokers: list[DescribeClusterBroker] = field([DescribeClusterBroker])
    cluster_authorized_operations: int = field("int32", default=INT32_MIN)


class DescribeClusterRequest(
    Request, api_key=60, versions="0-2", flexible=0, response=DescribeClusterResponse
):
    include_cluster_authorized_operations: bool = field("bool")
    endpoint_type: int = field("int8", "1+", default=1)
    include_fenced_brokers: bool = field("bool", "2+")
