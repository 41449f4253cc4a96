"""The metrics that clients push (KIP-714).

An operator's `subscriptions` say which clients push what. `instances` keeps track of each client
and of its latest values. `otlp` reads a push, and `series` gives its points names and labels that
Prometheus can take. The console's process asks for the values at each scrape.
"""
