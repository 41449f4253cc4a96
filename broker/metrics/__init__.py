"""What a broker counts as it works, and a snapshot of that and of its state."""
