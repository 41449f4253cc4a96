"""Backups of a running cluster, restoring them, and moving a stopped one to another store. Private.

taking.py     brings a backup up to a `cut`: one consistent moment, which the brokers agree on
folder.py     a backup on disk: files of batches, and the `manifest` that makes them count
restoring.py  writes one broker's logs and store from that, with `group_offsets` and
              `share_state`
stores.py     fills a store so that no broker can use it half filled; `moving` does so from another
"""
