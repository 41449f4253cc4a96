"""Transactions, as producers, readers and operators see them."""
