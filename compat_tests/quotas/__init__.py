"""Client quotas, as clients and operators meet them."""
