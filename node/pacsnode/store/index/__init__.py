"""The index: its tables, its migrations, and the two databases that can hold it."""
