"""Share groups: their start offsets, a worker, and sending dead letters back."""
