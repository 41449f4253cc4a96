"""Whole brokers on a simulated clock, network, store and disk. One seed decides everything."""
