"""Takes each safety rule out of the code in turn, to show that some test then fails."""
