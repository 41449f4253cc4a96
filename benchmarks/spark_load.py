"""Runs the Spark job that each line of input names, and answers with its time and memory."""

import json
import sys
import time

import psutil

from ottla.pipeline import sink, spark_session


def bare(servers, topic, table):
    """The shortest Kafka-to-Parquet job: no folders by day, no headers, Spark's own file sink."""
    options = {
        "kafka.bootstrap.servers": servers,
        "subscribe": topic,
        "startingOffsets": "earliest",
    }
    records = spark.readStream.format("kafka").options(**options).load()
    writer = records.writeStream.option("checkpointLocation", f"{table}/_checkpoint")
    writer.trigger(availableNow=True).start(table, "parquet").awaitTermination()


def live_bytes():
    spark._jvm.System.gc()
    runtime = spark._jvm.Runtime.getRuntime()
    return runtime.totalMemory() - runtime.freeMemory() + psutil.Process().memory_info().rss


if __name__ == "__main__":
    spark = spark_session()
    for job, servers, topic, table in map(json.loads, sys.stdin):
        began = time.perf_counter()
        if job == "bare":
            bare(servers, topic, table)
        else:
            sink(topic, to=table, once=True, bootstrap_servers=servers)
        seconds = round(time.perf_counter() - began, 2)
        print(json.dumps({"seconds": seconds, "live_bytes": live_bytes()}), flush=True)
