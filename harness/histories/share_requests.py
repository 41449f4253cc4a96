"""How the soak and the simulator set a share group up, and ask whether it has done its work."""

from ottla.protocol.messages import describe_share_group_offsets as describing
from ottla.protocol.messages import incremental_alter_configs as configs

LAG_VERSION = 1
_GROUP_RESOURCE = 32


def settings_request(group, queue, more_settings):
    """Makes the group what that `Queue` event says."""
    settings = {
        "share.auto.offset.reset": "earliest",
        "share.isolation.level": "read_committed",
        "share.delivery.count.limit": queue.delivery_limit,
        "share.record.lock.duration.ms": round(queue.lock_s * 1000),
        "share.redelivery.backoff.ms": round(queue.retry_delay_s * 1000),
        "errors.deadletterqueue.topic.name": queue.dead_letters or "",
    }
    entries = [
        configs.AlterableConfig(name=name, value=str(value).lower())
        for name, value in (settings | more_settings).items()
    ]
    resource = configs.AlterConfigsResource(
        resource_type=_GROUP_RESOURCE, resource_name=group, configs=entries
    )
    return configs.IncrementalAlterConfigsRequest(resources=[resource])


def lag_request(group):
    asked = describing.DescribeShareGroupOffsetsRequestGroup(group_id=group, topics=None)
    return describing.DescribeShareGroupOffsetsRequest(groups=[asked])


def lags_in(response):
    """By partition, for those that are known."""
    return {
        f"{topic.topic_name}-{each.partition_index}": each.lag
        for topic in response.groups[0].topics
        for each in topic.partitions
        if not each.error_code
    }
