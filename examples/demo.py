"""Starts a broker, feeds it made-up orders, and shows a windowed query's results as they change."""

import argparse
import json
import random
import threading
from contextlib import suppress

from ottla.pipeline import PipelineError, sql
from ottla.testing import Cluster

QUERY = """
SELECT date_format(window.start, 'HH:mm:ss') AS since, product,
       count(*) AS orders, round(sum(price), 2) AS revenue
FROM orders
GROUP BY window(timestamp, '10 seconds'), product
ORDER BY window.start DESC, product
LIMIT 9
"""
PRICES = {"coffee": 3.2, "tea": 2.5, "cake": 4.1}


def add_orders(cluster: Cluster) -> None:
    products = random.choices(list(PRICES), weights=[5, 3, 2], k=20)
    cluster.seed("orders", [json.dumps({"product": p, "price": PRICES[p]}) for p in products])


def feed(cluster: Cluster, stop: threading.Event) -> None:
    while not stop.wait(0.2):
        add_orders(cluster)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    stop = threading.Event()
    with Cluster() as cluster:
        add_orders(cluster)
        feeder = threading.Thread(target=feed, args=(cluster, stop))
        feeder.start()
        print(f"A broker at {cluster.bootstrap_servers} gets 100 orders a second.")
        print(
            f"Starting Spark. Each table has the latest three windows. Ctrl-C stops.\n{QUERY}",
            flush=True,
        )
        try:
            at = cluster.bootstrap_servers
            sql(QUERY, follow=True, every_s=2, bootstrap_servers=at)
        except PipelineError as error:
            raise SystemExit(f"ottla: {error}") from None
        finally:
            stop.set()
            feeder.join()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
