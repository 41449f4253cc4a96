"""What both ends of a secured connection know: ACLs, SASL and TLS settings, without sockets."""
