"""Streams groups (KIP-1071), whose members are the threads of a Kafka Streams application.

They bring a topology, which topology.py checks and turns into a plan of topics and tasks.
assignor.py gives each member a target, and progress.py takes it there step by step, so that no
task is ever active on two. kind.py answers heartbeats, and has rebalancer.py write the records
that group.py replays.
"""
