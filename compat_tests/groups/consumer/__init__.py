"""Groups of the `consumer` protocol."""
