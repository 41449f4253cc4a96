"""Streams one topic into another with Spark, putting each value in upper case.

Usage: python examples/topic_to_topic.py words shouted [--once]
"""

import argparse

from ottla.pipeline import spark_session

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source")
parser.add_argument("target")
parser.add_argument("-b", "--bootstrap-server", default="127.0.0.1:9092")
parser.add_argument("--checkpoint", help="default: checkpoints/SOURCE-to-TARGET")
parser.add_argument("--once", action="store_true", help="stop after what the topic holds now")
args = parser.parse_args()

spark = spark_session(app_name="topic-to-topic")
records = (
    spark.readStream.format("kafka")
    .option("kafka.bootstrap.servers", args.bootstrap_server)
    .option("subscribe", args.source)
    .option("startingOffsets", "earliest")
    .load()
)
writer = (
    records.selectExpr("key", "upper(cast(value AS string)) AS value")
    .writeStream.format("kafka")
    .option("kafka.bootstrap.servers", args.bootstrap_server)
    .option("topic", args.target)
    .option("checkpointLocation", args.checkpoint or f"checkpoints/{args.source}-to-{args.target}")
)
if args.once:
    writer = writer.trigger(availableNow=True)
writer.start().awaitTermination()
