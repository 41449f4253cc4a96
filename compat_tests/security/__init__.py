"""TLS, SASL and ACLs."""
