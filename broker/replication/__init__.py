"""The replicas that this broker holds, and their leadership."""
