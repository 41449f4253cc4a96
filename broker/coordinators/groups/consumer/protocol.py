"""The parts that serve one shard's consumer groups. Imported when the first such group appears."""

from collections.abc import Mapping

from ottla.broker.coordinators.groups.classic.group import ClassicGroup
from ottla.broker.coordinators.groups.classic.protocol import ClassicProtocol
from ottla.broker.coordinators.groups.consumer.classic_members import ClassicMembers
from ottla.broker.coordinators.groups.consumer.group import ConsumerGroup
from ottla.broker.coordinators.groups.consumer.heartbeats import Heartbeats
from ottla.broker.coordinators.groups.consumer.rebalancer import Write
from ottla.broker.coordinators.groups.consumer.roster import Roster
from ottla.broker.coordinators.groups.environment import Environment
from ottla.broker.coordinators.groups.kinds import PluggedGroup


class ConsumerProtocol:
    def __init__(
        self,
        environment: Environment,
        groups: Mapping[str, ClassicGroup | ConsumerGroup | PluggedGroup],
        write: Write,
        classic: ClassicProtocol,
    ) -> None:
        self.roster = Roster(environment, groups, write, classic)
        self.heartbeats = Heartbeats(environment, self.roster)
        self.classic_members = ClassicMembers(environment, self.roster)
