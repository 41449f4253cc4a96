"""The metrics that clients have pushed to the broker, for the text that Prometheus scrapes."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client.core import Metric, Sample


def pushed_families(instances: Iterable[str]) -> Iterator[Metric]:
    samples, gauges = defaultdict[str, list[Sample]](list), set()
    for own_labels, values in map(json.loads, instances):
        for series, (number, is_counter, _) in values.items():
            name, labels = json.loads(series)
            samples[name].append(Sample(name, own_labels | labels, number))
            if not is_counter:
                gauges.add(name)
    for name in sorted(samples):
        # Clients may disagree on a metric's type, and a scrape can give it only one.
        if name in gauges:
            family = Metric(name, "Pushed by clients.", "gauge")
        else:
            family = Metric(name.removesuffix("_total"), "Pushed by clients.", "counter")
        family.samples = samples[name]
        yield family
