"""A running node or worker: its jobs, its chores and its health."""
