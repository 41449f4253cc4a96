"""Reads a table as programs other than Spark do."""

import duckdb
import pyarrow.dataset

PLACE = ["topic", "partition", "offset"]


def rows_in(table, columns=None):
    """By pyarrow, in the order of the topics. Empty until there is a file."""
    if not any(table.glob("topic=*/*/*.parquet")):
        return []
    rows = pyarrow.dataset.dataset(table, partitioning="hive").to_table().to_pylist()
    rows.sort(key=lambda row: [row[name] for name in PLACE])
    return [tuple(row[name] for name in columns) for row in rows] if columns else rows


def values_in(table):
    return [value for (value,) in rows_in(table, ["value"])]


def places_by_duckdb(table):
    query = 'SELECT topic, "partition", "offset" FROM read_parquet(?) ORDER BY ALL'
    return duckdb.connect().execute(query, [f"{table}/**/*.parquet"]).fetchall()
