"""What `ottla repair` finds in a stopped broker's folder and its store, and how it is put right."""
