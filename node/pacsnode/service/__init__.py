"""A running node or worker: its workflows, its heartbeat, its periodic work and its health."""
