"""Record batches in message format 2."""
