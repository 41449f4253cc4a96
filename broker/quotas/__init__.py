"""Client quotas: who may use how much, what each has used, and how long it has to wait."""
