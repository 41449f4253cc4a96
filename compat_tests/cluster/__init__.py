"""Several brokers as one cluster, and what goes wrong between them."""
