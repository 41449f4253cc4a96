"""The base of episodes that play a client's part, with a mistake now and then."""

from compat_tests.differential.episodes import Episode
from compat_tests.differential.generator import ODD_SHARE, Generator
from ottla.broker.api.routes import all_routes
from ottla.protocol.messages.describe_configs import DescribeConfigsRequest, DescribeConfigsResource
from ottla.protocol.messages.incremental_alter_configs import (
    AlterableConfig,
    AlterConfigsResource,
    IncrementalAlterConfigsRequest,
)
from ottla.protocol.messages.list_config_resources import ListConfigResourcesRequest

TOPIC, CLIENT_METRICS, GROUP = 2, 16, 32
# DescribeGroups, ListGroups, DeleteGroups, ConsumerGroupDescribe, and those about offsets.
_ABOUT_ANY_GROUP = (8, 9, 15, 16, 42, 47, 69)


class ScriptedEpisode(Episode):
    REQUESTS = 80

    def _begin(self):
        """Returns the weight of each move."""
        raise NotImplementedError

    def _moves(self):
        self._opened = []
        try:
            weights = self._begin()
            while True:
                yield
                self._chance.choices(list(weights), list(weights.values()))[0]()
        finally:
            for connection in self._opened:
                connection.close()

    def _connect(self, **options):
        """One connection to each broker, for the rest of the episode."""
        self._opened += [side.connect(**options) for side in self._sides]
        return self._opened[-2:]

    def _pick(self, usual, odd=()):
        return self._chance.choice(odd if odd and self._chance.random() < 2 * ODD_SHARE else usual)

    def _version(self, request_class):
        return self._chance.choice(self._versions[request_class.API_KEY])

    def _send(self, request, connections=None):
        return self._step(request, self._version(request), connections)

    def _group(self):
        return self._pick(self._world.groups[:1], [self._world.groups[1], ""])

    def _topics(self):
        names = self._chance.sample(self._world.topics[:2], self._pick([1, 1, 2], [0]))
        return names + self._pick([[]], [self._world.topics[2:]])

    def _configure(self, resource_type, name, settings):
        """Returns whether ottla took them."""
        configs = [AlterableConfig(name=key, value=value) for key, value in settings.items()]
        resource = {"resource_type": resource_type, "resource_name": name}
        resources = [AlterConfigsResource(**resource, configs=configs)]
        [result] = self._send(IncrementalAlterConfigsRequest(resources=resources)).responses
        asked = DescribeConfigsResource(**resource, configuration_keys=list(settings))
        self._send(DescribeConfigsRequest(resources=[asked], include_synonyms=True))
        return not result.error_code

    def _list_config_resources(self):
        # Brokers and their loggers differ in what can be set, which compat_tests/wire covers.
        types = self._chance.sample([TOPIC, CLIENT_METRICS, GROUP], self._pick([1, 2]))
        request = ListConfigResourcesRequest(resource_types=types + self._pick([[]], [[0], [99]]))
        self._step(request, 1)

    def _ask_as_of_any_group(self):
        request_class = all_routes()[self._chance.choice(_ABOUT_ANY_GROUP)].request_class
        version = self._version(request_class)
        self._step(Generator(self._chance, self._world).request(request_class, version), version)
