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


def open_lake(table, format, store=None):
    if format == "delta":
        import deltalake

        return deltalake.DeltaTable(str(table), storage_options=store and store.for_deltalake)
    from pyiceberg.table import StaticTable

    return StaticTable.from_metadata(str(table), store.for_pyiceberg if store else {})


def read(table, format, columns, store=None):
    """These columns of each row, by pyarrow, deltalake or pyiceberg, in the order of the topics."""
    if format == "parquet":
        return rows_in(table, columns)
    rows = all_rows(table, format, store)
    rows.sort(key=lambda row: [row.get(name, 0) for name in PLACE])
    return [tuple(row[name] for name in columns) for row in rows]


def all_rows(table, format, store=None):
    lake = open_lake(table, format, store)
    return (
        lake.to_pyarrow_table(engine="datafusion") if format == "delta" else lake.scan().to_arrow()
    ).to_pylist()


def data_files(table, format, store=None):
    if format == "parquet":
        return {str(path) for path in table.glob("topic=*/*/*.parquet")}
    lake = open_lake(table, format, store)
    if format == "delta":
        return set(lake.file_uris())
    return {task.file.file_path for task in lake.scan().plan_files()}
