"""The parts of `sql`: topics as views, a query that runs once or follows, and its targets."""
