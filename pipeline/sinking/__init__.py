"""What the sink does with a batch: its columns, their growth, and upserts."""
