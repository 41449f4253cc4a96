"""Cluster metadata: the store, the znode layout and the controller's decisions. Private."""
